from contextlib import suppress

import mido
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nexttake.bridge.protocol import Note
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.destination import Destination
from nexttake.daemon.audio.key_log import KeyLog
from nexttake.daemon.audio.notes import NO_NOTES, NoteLog, ended_by, notes_of
from nexttake.daemon.audio.recorder import HEARD, PLAYED, recording, salvaged


@given(st.lists(st.none() | st.floats(0.1, 5), max_size=20))
def test_a_release_ends_only_the_notes_before_it(lengths):
    log, expected = NoteLog(), NO_NOTES
    for now, length in enumerate(lengths):
        if length is None:
            log.release(now)
            expected = ended_by(expected, now)
        else:
            log.add(note := notes_of(now, length, 60, 80))
            expected = np.concatenate([expected, note])
    assert log.all().tolist() == expected.tolist()


@pytest.fixture
def abandoned(tmp_path):
    """The drafts of three seconds, with a note played in each, and a key struck and held."""
    destination, played, heard = Destination(tmp_path, "a", ".wav", True, "job", "attempt"), NoteLog(), KeyLog()
    with suppress(SystemExit), recording(destination, 1, 8000, 0, "its record") as recorder:
        for second in range(3):
            played.add(notes_of(second, 5, 60 + second, 80))
            played.release(second + 0.5)
            heard.add(Note(session="s", key=40 + second, velocity=80), second + 0.5)
            recorder.write(np.zeros((8000, 1), "f4"))
            recorder.note(played, heard, 90)
            recorder.seal()
        raise SystemExit
    return destination


def test_salvaged_midi_has_its_notes_tempo_and_record(abandoned):
    abandoned.draft(".mid").write_bytes(b"MThd, and then the kill")
    path = salvaged(abandoned).files["midi"]
    notes, seconds = midi.read_region(path, 0, None)
    np.testing.assert_allclose(notes.tolist(), [(second, 0.5, 60 + second, 80) for second in range(3)], atol=1e-3)
    record, tempo = mido.MidiFile(path).tracks[0][:2]
    assert (record.text, tempo.tempo, round(seconds, 3)) == ("its record", mido.bpm2tempo(90), 3)


def test_the_salvaged_notes_are_both_players(abandoned):
    left = salvaged(abandoned)
    assert (left.notes["pitch"].tolist(), left.seconds) == ([60, 40, 61, 41, 62, 42], 3)
    assert left.notes["length"][1::2].tolist() == [2.5, 1.5, 0.5]


@pytest.mark.parametrize("lost", [PLAYED, HEARD])
def test_a_missing_log_costs_no_audio(abandoned, lost):
    abandoned.draft(lost).unlink()
    assert salvaged(abandoned).files == {"path": abandoned.draft(".wav")}


def test_a_log_cut_anywhere_gives_its_whole_notes_and_costs_no_audio(abandoned):
    data, counts = abandoned.draft(PLAYED).read_bytes(), []
    for size in range(len(data) + 1):
        abandoned.draft(PLAYED).write_bytes(data[:size])
        files = salvaged(abandoned).files
        assert files["path"] == abandoned.draft(".wav")
        counts.append(len(midi.read_region(files["midi"], 0, None)[0]) if "midi" in files else 0)
    assert (counts, set(counts)) == (sorted(counts), {0, 1, 2, 3})
