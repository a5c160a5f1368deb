"""Reads sampled pianos as their makers ship them, and stores them as the library wants them."""

import io
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio import sfz
from nexttake.daemon.audio.arrays import Floats, downmix_weights, padded
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY
from nexttake.daemon.audio.region import open_region
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import shelf
from nexttake.daemon.whole import write_whole

RATE, SECONDS, MOST_LAYERS, FEWEST_KEYS = 44_100, 6, 5, 4
SUFFIXES = {".wav", ".flac", ".ogg", ".aif", ".aiff", ".mp3"}
DYNAMICS = {"ppp": 20, "pp": 33, "p": 49, "mp": 64, "mf": 80, "f": 96, "ff": 112, "fff": 126}
NOTE_NAME = r"([A-Ga-g])([#sb]?)(-1|\d)"
NSYNTH = re.compile(r"keyboard_acoustic_(\d+)-(\d{3})-(\d{3})")


class Sample(NamedTuple):
    path: Path
    pitch: int
    velocity: int


def _pitch(text: str) -> int:
    """A MIDI number, or a name with middle C as C4."""
    if name := re.fullmatch(NOTE_NAME, text):
        step = "c d ef g a b".index(name[1].lower()) + {"": 0, "b": -1}.get(name[2], 1)
        return 12 * (int(name[3]) + 1) + step
    return int(text)


def from_sfz(path: Path) -> Iterator[Sample]:
    """The struck notes, with the pedal up."""
    try:
        for region in sfz.regions(path):
            pedalled = int(region.get("locc64", 0)) > 0 or "on" in region
            if region.get("trigger", "attack") == "attack" and not pedalled and region.get("sample", "*")[:1] != "*":
                file = (region.get("default_path", "") + region["sample"]).replace("\\", "/")
                velocity = (int(region.get("lovel", 1)) + int(region.get("hivel", 127))) // 2
                yield Sample(
                    path.parent / file, _pitch(region.get("pitch_keycenter", region.get("key", "60"))), velocity
                )
    except (ValueError, OSError) as error:
        raise NexttakeError(f"{path} is not an SFZ file that can be read ({str(error)[:200]}); check it.") from None


def from_names(files: list[Path]) -> Iterator[Sample]:
    """Such as 60_100, C#4, A0v12 or Piano.mf.Db4. Layer numbers are spread over the velocities."""
    for path in files:
        note = re.search(rf"(?<![A-Za-z]){NOTE_NAME}(?!\d)", path.stem) or re.search(r"\d+", path.stem)
        if note:
            rest = f"{path.stem[: note.start()]} {path.stem[note.end() :]}".lower()
            marked = [DYNAMICS[word] for word in re.findall("[a-z]+", rest) if word in DYNAMICS]
            number = int(next(iter(re.findall(r"\d+", path.stem[note.end() :])), 80))
            yield Sample(path, _pitch(note[0]), marked[0] if marked else 8 * number - 1 if 0 < number <= 16 else number)


def find(source: Path, name: str) -> dict[str, list[Sample]]:
    """By piano: an NSynth folder holds several."""
    if source.is_file():
        return {name: list(from_sfz(source))}
    files = sorted(path for path in source.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)
    pianos = defaultdict(list)
    for path in files:
        if match := NSYNTH.fullmatch(path.stem):
            pianos[f"{name}-{match[1]}"].append(Sample(path, int(match[2]), int(match[3])))
    return pianos or {name: list(from_names(files))}


def _thinned(samples: list[Sample]) -> list[Sample]:
    by_key: dict[int, dict[int, Sample]] = defaultdict(dict)
    for sample in samples:
        if LOWEST_KEY - 1 <= sample.pitch <= LOWEST_KEY + KEYS:
            by_key[sample.pitch].setdefault(min(max(sample.velocity, 1), 127), sample)
    kept = []
    for layers in by_key.values():
        velocities = sorted(layers)
        chosen = {velocities[i] for i in np.linspace(0, len(layers) - 1, MOST_LAYERS).round().astype(int)}
        kept += [layers[velocity]._replace(velocity=velocity) for velocity in chosen]
    return kept


def _convert(sample: Sample, folder: Path) -> None:
    if not sample.path.is_file():
        raise NexttakeError(f"The sample {sample.path} is missing; check the library's files.")
    with open_region(sample.path, 0, 2 * SECONDS, lambda: None, may_end_early=True) as region:
        audio = region[:].astype(np.float64)
    mono: Floats = audio @ downmix_weights(audio.T @ audio)
    if peak := np.abs(mono).max():
        start = max(int((np.abs(mono) > 0.05 * peak).argmax()) - region.rate // 500, 0)  # notes must start on time
        mono = resample(mono[start : start + SECONDS * region.rate] * 0.7 / peak, region.rate, RATE)
        soundfile.write(data := io.BytesIO(), padded(mono, after=max(RATE // 4 - len(mono), 0)), RATE, format="FLAC")
        write_whole(folder / f"{sample.pitch}_{sample.velocity}.flac", data.getvalue())  # libsndfile names no cause


def add(source: Path, name: str, own: Path) -> list[str]:
    """Returns the new pianos' names. Each appears whole or not at all."""
    pianos = {key: _thinned(samples) for key, samples in find(source, shelf.folder_name(name)).items()}
    pianos = {
        key: samples for key, samples in pianos.items() if len({sample.pitch for sample in samples}) >= FEWEST_KEYS
    }
    if not pianos:
        raise NexttakeError(f"{source} has fewer than {FEWEST_KEYS} piano notes; name files like C4.wav or 60_100.wav.")
    if taken := pianos.keys() & {"", *shelf.folders(own)}:
        raise NexttakeError(f"The name {min(taken)!r} is taken; give another with --name.")
    own.mkdir(exist_ok=True)
    for key, samples in pianos.items():
        draft = Path(tempfile.mkdtemp(prefix=".", dir=own))
        try:
            with ThreadPoolExecutor(os.cpu_count()) as pool:  # on this thread, libsndfile would swallow a Ctrl-C
                list(pool.map(partial(_convert, folder=draft), samples))
            if not shelf.samples(draft):
                raise NexttakeError(f"The samples of {source} are silent; check them.")
            draft.rename(own / key)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return list(pianos)
