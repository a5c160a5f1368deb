import csv
import shutil

import numpy as np
import pytest
import soundfile

from nexttake.daemon.audio import midi
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.pco_mamba import voices
from nexttake.daemon.pco_mamba.shelf import SHIPPED
from nexttake.daemon.research.training import fitting, listening, performing
from support import RATE


def whole_tones(seed, seconds):
    """A style that the shipped composer has never heard, and that never repeats itself."""
    onsets = np.arange(0, seconds - 1, 0.17)
    return notes_of(onsets, 0.15, 61 + 2 * np.random.default_rng(seed).integers(7, size=len(onsets)), 70)


@pytest.fixture(scope="session")
def maestro(engine, tmp_path_factory):
    """Laid out as MAESTRO v3 is."""
    folder, rows = tmp_path_factory.mktemp("maestro"), []
    (folder / "2018").mkdir()
    for seed, split in enumerate(["train", "validation", "test"]):
        notes, stem = whole_tones(seed, 65), f"2018/MIDI-Unprocessed, {seed}"
        (folder / f"{stem}.midi").write_bytes(midi.encoded(notes, 65, ""))
        audio = voices.dry(engine.library.piano("splendid"), notes, 0, 0, 65 * RATE) / 40
        soundfile.write(folder / f"{stem}.wav", np.stack([audio, audio], 1), RATE)
        rows.append(["Frédéric Chopin", 'Étude, "op. 10"', split, 2018, f"{stem}.midi", f"{stem}.wav", 65])
    with (folder / "maestro-v3.0.0.csv").open("w", encoding="utf-8", newline="") as file:
        heading = "canonical_composer canonical_title split year midi_filename audio_filename duration"
        csv.writer(file).writerows([heading.split(), *rows])
    return folder


@pytest.fixture
def here(maestro, tmp_path, monkeypatch):
    """A working folder with the data that the manual names."""
    for name in ("maestro", "recordings"):
        shutil.copytree(maestro, tmp_path / name)
    (tmp_path / "my-playing").mkdir()
    for seed in range(3):
        (tmp_path / f"my-playing/{seed}.MID").write_bytes(midi.encoded(whole_tones(seed, 200), 200, ""))
    (tmp_path / "my-playing/broken.mid").write_bytes(b"MThd")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def quick_lessons(monkeypatch):
    """Little held-out data, and the flags for a small studio."""
    for module, name, value in [(listening, "HELD_OUT", 1), (performing, "HELD_OUT", 2), (fitting, "CHECKS", 1)]:
        monkeypatch.setattr(module, name, value)
    return "--pianos", str(SHIPPED / "tonejs"), "--modelled", "0"
