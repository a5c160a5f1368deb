import shutil
import threading

import numpy as np
import psutil
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from nexttake.bridge.client import new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import room, sample_sets, shelf, voices
from nexttake.daemon.pco_mamba.library import Library
from nexttake.daemon.pco_mamba.steering import Steering
from support import PHRASE, RATE, SHARED, needs_shared, no_room, on_linux, read, run, tune

SFZ = """// a piano
#define $LOUD 100
<control> default_path=my samples\\
<global> volume=3 <group> lovel=1 hivel=99 /* soft
 ones */ <region> sample=c 4.wav key=c4
<region>sample=d.wav lokey=61 hikey=63 pitch_keycenter=62
<group> lovel=$LOUD
#include "more.sfz"
<group> trigger=release <region> sample=thump.wav key=60
<group> locc64=64 <region> sample=pedalled.wav key=60
"""


def test_sfz(tmp_path):
    (tmp_path / "a.sfz").write_text(SFZ.replace("\n", "\r\n"), "utf-8-sig")
    (tmp_path / "more.sfz").write_text("<region> key=F#4 sample=f.wav")
    found = [(path.relative_to(tmp_path).as_posix(), *rest) for path, *rest in sample_sets.from_sfz(tmp_path / "a.sfz")]
    assert found == [("my samples/c 4.wav", 60, 50), ("my samples/d.wav", 62, 50), ("my samples/f.wav", 66, 113)]


@given(st.integers(0, len(SFZ)), st.text('<>=#$ "\nab1/*', max_size=5))
def test_a_damaged_sfz_is_read_or_named(tmp_path_factory, at, junk):
    path = tmp_path_factory.getbasetemp() / "more.sfz"  # so it may include itself
    path.write_text(SFZ[:at] + junk + SFZ[at + 9 :])
    try:
        outcome = list(sample_sets.from_sfz(path))
    except NexttakeError as error:
        outcome = error.message
    assert isinstance(outcome, list) or "more.sfz" in outcome


def test_file_names(tmp_path):
    names = {"60_100": (60, 100), "C#4": (61, 80), "A0v16": (21, 127), "Piano.pp.Db4": (61, 33), "Fs3_64": (54, 64)}
    assert [sample[1:] for sample in sample_sets.from_names([tmp_path / f"{n}.wav" for n in names])] == [
        *names.values()
    ]


def test_add_use_and_remove_an_nsynth_folder(daemon, tmp_path, prompt):
    (folder := tmp_path / "NSynth").mkdir()
    for pitch in range(36, 96, 12):
        for family in ("keyboard_acoustic", "flute_acoustic"):
            late = np.pad(tune(0.45, 16000, transposed=pitch - 69), (3000, 0))
            soundfile.write(folder / f"{family}_004-{pitch:03}-075.wav", late, 16000)
    assert run(daemon.settings, "pianos", "add", folder).stdout == "nsynth-004\n"
    assert "is taken" in run(daemon.settings, "pianos", "add", folder).stderr
    shutil.rmtree(folder)
    assert "nsynth-004" in run(daemon.settings, "pianos").stdout
    assert np.abs(read(daemon.settings.pianos / "nsynth-004/60_75.flac")[0][:200]).max() > 0.1
    assert daemon.takes(Continue(id=new_id(), path=str(prompt), seconds=1, piano="NSynth-004"))
    assert [run(daemon.settings, "pianos", "remove", name).returncode for name in ("nsynth-004", "salamander")] == [
        0,
        2,
    ]
    assert not list(daemon.settings.cache.rglob("nsynth*.safetensors"))


@on_linux
def test_a_full_disk_is_named_and_adds_no_piano(tmp_path):
    for pitch in range(36, 96, 12):
        soundfile.write(tmp_path / f"{pitch}_80.wav", tune(0.45, transposed=pitch - 69), RATE)
    with no_room(psutil.Process(), 1000), pytest.raises(OSError, match="too large"):
        sample_sets.add(tmp_path, "mine", tmp_path / "own")
    assert not any((tmp_path / "own").iterdir())


@on_linux
def test_a_full_cache_costs_only_time(engine, tmp_path):
    expected = engine.library.index("tonejs")["entries"]
    with no_room(psutil.Process(), 1000):
        found = Library(engine.ear, engine.stamps[0], tmp_path).index("tonejs")["entries"]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert {path.suffix for path in tmp_path.iterdir()} <= {".lock"}


def test_the_built_in_phrase_retrieves_its_piano(engine):
    assert engine.listen(PHRASE, RATE, Steering()).sound.piano == "salamander"


@needs_shared
def test_a_recording_retrieves_its_piano_among_eight(engine, base_settings, tmp_path, monkeypatch):
    for name in ("headroom", "iowa", "old_fb", "upright_kw"):
        shutil.copytree(SHARED / "piano/data/pianos" / name, tmp_path / "own" / name, copy_function=shutil.copyfile)
    monkeypatch.setattr(
        engine, "library", Library(engine.ear, engine.stamps[0], base_settings.cache / "pianos", tmp_path / "own")
    )
    pieces = [
        engine.transcribe(*read(SHARED / f"audio/piano/{name}.ogg"))
        for name in ("orsa_pistachio_ragtime", "maps_room_chopin_prelude15")
    ]
    wrong = []
    for name in shelf.folders(tmp_path / "own"):
        for notes, wetness in zip(pieces, (-0.9, -0.4), strict=True):
            dry = voices.dry(engine.library.piano(name), notes, 11, 0, 10 * RATE)
            audio = room.convolve(
                room.convolve(dry, room.response(np.array([0, wetness]), dry)), np.float32([1, 0.8, 0.5])
            )
            found = engine.listen(resample(audio, RATE, 16000)[:, None], 16000, Steering()).sound.piano
            wrong += [(name, found)] * (found != name)
    assert not wrong


def test_samples_are_encoded_where_no_ctrl_c_can_be_lost(tmp_path, monkeypatch):
    """An exception in one of libsndfile's callbacks is only printed, and the file goes on without those bytes."""
    threads, write = set(), soundfile.write
    monkeypatch.setattr(soundfile, "write", lambda *a, **k: (threads.add(threading.current_thread()), write(*a, **k)))
    assert sample_sets.add(shelf.SHIPPED / "tonejs", "mine", tmp_path) == ["mine"]
    assert threads
    assert threading.main_thread() not in threads
