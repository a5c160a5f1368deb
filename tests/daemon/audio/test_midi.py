import mido
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.notes import notes_of


def on(pitch, time, velocity=80, channel=0):
    return mido.Message("note_on", note=pitch, velocity=velocity, time=time, channel=channel)


def pedal(value, time):
    return mido.Message("control_change", control=64, value=value, time=time)


def saved(path, tracks, kind=1, division=100):
    tracks = [mido.MidiTrack(track) for track in tracks]
    mido.MidiFile(type=kind, ticks_per_beat=division, tracks=tracks if kind else [mido.merge_tracks(tracks)]).save(path)
    return path


TEMPO = [mido.MetaMessage("set_tempo", tempo=1_000_000), mido.MetaMessage("set_tempo", tempo=500_000, time=200)]
PIANO = [on(60, 0), pedal(127, 50), on(60, 50, 0), on(64, 100), on(64, 50, 0), pedal(0, 150), on(67, 0), on(67, 100, 0)]
OTHERS = [on(38, 0, channel=9), on(5, 0, channel=1)]  # a drum, and a key that no piano has


@pytest.mark.parametrize("kind", [0, 1])
def test_tempo_changes_and_pedal(tmp_path, kind):
    path = saved(tmp_path / "a.mid", [TEMPO, PIANO, OTHERS], kind)
    notes, seconds = midi.read_region(path, 0, None)
    assert (notes.tolist(), seconds) == ([(0, 3, 60, 80), (2, 1, 64, 80), (3, 0.5, 67, 80)], 3.5)
    notes, seconds = midi.read_region(path, 1, 2.5)
    assert (notes.tolist(), seconds) == ([(1, np.inf, 64, 80)], 1.5)


def test_smpte_time(tmp_path):
    path = saved(tmp_path / "a.mid", [[on(60, 500), on(60, 1000, 0)]], division=-25 * 256 + 40)
    assert midi.read_region(path, 0, None)[0].tolist() == [(0.5, 1, 60, 80)]


def test_a_strike_sorted_before_the_last_ones_release(tmp_path):
    path = saved(tmp_path / "a.mid", [[on(60, 0), on(60, 100), on(60, 0, 0), on(60, 100, 0)]])
    assert list(midi.read_region(path, 0, None)[0]["length"]) == [0.5, 0.5]


def test_damaged_files(tmp_path):
    data = saved(tmp_path / "a.mid", [TEMPO, PIANO]).read_bytes()
    for length in range(4, len(data)):
        (tmp_path / "a.mid").write_bytes(data[:length])
        with pytest.raises(NexttakeError, match="truncated"):
            midi.read_region(tmp_path / "a.mid", 0, None)
    with pytest.raises(NexttakeError, match="type 2"):
        midi.read_region(saved(tmp_path / "a.mid", [PIANO], 2), 0, None)


NOTES = st.lists(
    st.tuples(st.integers(0, 99), st.floats(0.01, 20), st.integers(60, 63), st.integers(1, 127)),
    min_size=1,
    unique_by=lambda note: (note[0], note[2]),
)


@given(NOTES, st.none() | st.floats(20, 300))
def test_notes_survive_a_file(tmp_path_factory, rows, bpm):
    notes, path = notes_of(*zip(*rows, strict=True)), tmp_path_factory.getbasetemp() / "notes.mid"
    notes["onset"] /= 10
    path.write_bytes(midi.encoded(notes, 10, "record", bpm))
    again, seconds = midi.read_region(path, 0, None)
    for note in notes:
        later = notes["onset"][(notes["pitch"] == note["pitch"]) & (notes["onset"] > note["onset"])]
        note["length"] = min(note["length"], later.min(initial=10) - note["onset"])
    np.testing.assert_allclose(again.tolist(), notes.tolist(), atol=0.004)
    assert seconds == pytest.approx(10, abs=0.004)
