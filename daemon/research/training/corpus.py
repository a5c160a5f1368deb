"""Performances to learn from: MAESTRO as published, folders of MIDI files, and packed note tables."""

import csv
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.notes import Notes, notes_of
from nexttake.daemon.pco_mamba.networks.composer import STYLES, TICK

SPLITS = ("train", "validation", "test")
FEWEST_NOTES = 16


class Piece(NamedTuple):
    notes: Notes
    split: str
    style: str
    audio: Path | None = None  # a recording that is aligned with the notes


def notes_in(path: Path) -> Notes:
    notes, seconds = midi.read_region(path, 0, None)
    notes["length"] = np.minimum(notes["length"], seconds - notes["onset"])
    return notes


def _maestro(table: Path) -> Iterator[Piece]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    if not rows or not {"split", "midi_filename", "audio_filename"} <= rows[0].keys():
        raise NexttakeError(f"{table} lacks split, midi_filename or audio_filename; use MAESTRO's own file.")
    for row in tqdm(rows, "reading", leave=False, disable=None):
        audio = table.parent / row["audio_filename"]  # the MIDI-only download has none
        yield Piece(
            notes_in(table.parent / row["midi_filename"]), row["split"], "classical", audio if audio.exists() else None
        )


def _folder(folder: Path) -> Iterator[Piece]:
    """The last tenth of a few pieces is held out, and of many, a tenth of the pieces, chosen by name."""
    paths = sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in (".mid", ".midi"))
    for path in tqdm(paths, "reading", leave=False, disable=None):
        try:
            notes = notes_in(path)
        except NexttakeError as error:
            tqdm.write(f"Left out: {error}")
            continue
        if len(paths) < 100:
            held = max(len(notes) // 10, FEWEST_NOTES)
            yield from (Piece(notes[:-held], "train", "any"), Piece(notes[-held:], "validation", "any"))
        else:
            lot = int.from_bytes(hashlib.sha256(path.name.encode(errors="replace")).digest()) % 20
            yield Piece(notes, SPLITS[lot + 1 if lot < 2 else 0], "any")


def _packed(path: Path) -> Iterator[Piece]:
    """`delta` and `duration` in ticks, `pitch` and `velocity`, cut by `offsets`; each piece's `corpus` and `split`."""
    try:
        data = dict(np.load(path))
        for piece, (style, split) in enumerate(zip(data["corpus"], data["split"], strict=True)):
            span = slice(*data["offsets"][piece : piece + 2])
            onset, length = data["delta"][span].astype(np.int64).cumsum() * TICK, data["duration"][span] * TICK
            yield Piece(
                notes_of(onset, length, data["pitch"][span], data["velocity"][span]), SPLITS[split], STYLES[style]
            )
    except (KeyError, ValueError, IndexError, TypeError):
        raise NexttakeError(f"{path} is not a table of performances; name a folder of MIDI files.") from None


def pieces(sources: list[Path]) -> list[Piece]:
    found: list[Piece] = []
    for source in sources:
        table = source if source.suffix == ".csv" else next(source.glob("maestro-v*.csv"), None)
        found += _maestro(table) if table else _folder(source) if source.is_dir() else _packed(source)
    return [piece for piece in found if len(piece.notes) >= FEWEST_NOTES]


def split(found: list[Piece], name: str) -> list[Piece]:
    if chosen := [piece for piece in found if piece.split == name]:
        return chosen
    raise NexttakeError(f"The data has no {name} pieces of {FEWEST_NOTES} notes or more; name more MIDI files.")
