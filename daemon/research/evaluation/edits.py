"""Scores editing methods over PolyEvalPrompts. Every output is kept as METHOD/SONG/TASK.wav, so a run resumes."""

import glob
import json
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile
import torch
from tqdm import tqdm

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio import wav
from nexttake.daemon.audio.arrays import Floats, excerpt
from nexttake.daemon.audio.region import open_region
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.research.evaluation import perception
from nexttake.daemon.research.evaluation.editing import Editor, Task
from nexttake.daemon.research.evaluation.report import Row, Table, mean
from nexttake.daemon.whole import write_whole

SECONDS, RATE = 10, 44_100
PHRASES = {"vocals": "Vocals", "drums": "Drums", "bass": "Bass", "other": "Others"}


def tasks_in(folder: Path) -> Iterator[Task]:
    for path in sorted(folder.rglob("prompt_multi.json")):
        try:
            for name, said in json.loads(path.read_text("utf-8-sig")).items():
                task = Task(path.parent.name, Path(name).name, said["Original Prompt"], said["Baseline Prompt"], "")
                yield task._replace(phrase=said.get(f"{PHRASES[task.stem]} Softmask Prompt") or task.target)
        except (ValueError, KeyError, AttributeError, TypeError):
            raise NexttakeError(f"{path} is not a file of PolyEvalPrompts; download it again.") from None


def _mixes(songs: Path) -> dict[str, Path]:
    """As MUSDB18-HQ and MedleyDB name them."""
    return {path.parent.name: path for pattern in ("mixture.*", "*_MIX.*") for path in sorted(songs.rglob(pattern))}


def _read(path: Path, start: float = 0) -> Floats:
    with open_region(path, start, start + SECONDS, lambda: None, may_end_early=True) as region:
        return resample(region[:], region.rate, RATE)


def _kept(path: Path, make: Callable[[], Floats]) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        audio = make()
        write_whole(path, wav.header(len(audio), audio[0].size, RATE, 0, "") + wav.samples(audio))


def _scores(folder: Path, tasks: list[Task], sources: Path, clap: perception.Clap | None) -> Row:
    rows, made, real = [], [], []
    for task in tqdm(tasks, folder.name, leave=False, disable=None):
        if not (path := next((folder / task.song).glob(f"{glob.escape(task.name)}.*"), None)):
            raise NexttakeError(f"{folder / task.song / task.name}.wav is missing; every task needs an output.")
        source = _read(sources / f"{task.song}.wav").mean(1)
        edited = excerpt(_read(path).mean(1), 0, len(source))
        rows.append({"CQT1-PCC": perception.cqt1_pcc(edited, source, RATE)})
        if clap:
            after, before = clap.hear(edited, RATE), clap.hear(source, RATE)
            rows[-1] |= {"CLAP": clap.score(after, task.target), "LPAPS": perception.lpaps(after, before)}
            made.append(after.embeddings)
            real.append(before.embeddings)
    if len(made) < 2:
        return mean(rows)
    sets = torch.cat(made), torch.cat(real)
    return mean(rows) | {"FAD": perception.fad(*sets), "KAD": perception.kad(*sets)}


def tables(
    songs: Path,
    tasks: list[Task],
    methods: list[str],
    others: list[Path],
    editor: Callable[[], Editor],
    clap: perception.Clap | None,
    out: Path,
    most: int,
) -> Iterator[Table]:
    mixes, editor = _mixes(songs), cache(editor)
    if not (tasks := [task for task in tasks if task.song in mixes][:most]):
        raise NexttakeError(f"No song in {songs} has prompts; name folders that hold SONG/mixture.wav and its prompts.")
    for task in tqdm(tasks, "editing", leave=False, disable=None):
        mix, source = mixes[task.song], out / "sources" / f"{task.song}.wav"
        _kept(source, partial(_read, mix, max(soundfile.info(mix).duration - SECONDS, 0) / 2))
        for method in methods:
            if not (path := out / method / task.song / f"{task.name}.wav").exists():
                _kept(path, partial(editor().edit, method, task, _read(source), RATE))
    folders = [*(out / method for method in methods), *others]
    rows = {folder.name: _scores(folder, tasks, out / "sources", clap) for folder in folders}
    if clap and len(rows) > 1:
        score, drift, tune = (np.array([row[key] for row in rows.values()]) for key in ("CLAP", "LPAPS", "CQT1-PCC"))
        for row, asb, amb in zip(
            rows.values(), perception.balance(score, -drift), perception.balance(score, tune), strict=True
        ):
            row |= {"ASB": asb, "AMB": amb}
    yield Table("Edits", rows, f"{len(tasks)} tasks, each on the middle {SECONDS} s of its song.")
