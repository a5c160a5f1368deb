"""Shares a region's windows out, and lays them together as one mel spectrogram for each take.

Every other window is painted freely, and those between are held to both their neighbours. So no window waits for more
than two others, however long the region.
"""

import hashlib
import math
import pickle

import numpy as np
import safetensors.torch
import torch

from nexttake.daemon.audio.tape import Tape
from nexttake.daemon.crew import Crew, Progress
from nexttake.daemon.polyphonia import mel
from nexttake.daemon.polyphonia.painting import FADE, Brief, Painted, Patch, joined
from nexttake.daemon.polyphonia.source import Source
from nexttake.daemon.polyphonia.windows import OVERLAP, Window

ROUND = 2  # windows for each worker between two waits for the slowest


class Tiling:
    def __init__(self, source: Source, windows: list[Window], brief: Brief, seeds: list[int], version: str) -> None:
        """`version` is that of all that is not in the job's request: the program and its weights."""
        self._source, self._windows, self._brief, self._seeds, self._version = source, windows, brief, seeds, version
        self._painted: dict[int, Painted] = {}
        self._frames = 0  # painted so far

    def paint(self, crew: Crew, mels: list[Tape], progress: Progress) -> None:
        count, span, laid = len(self._windows), 2 * ROUND * crew.size, 0
        for first in range(0, count + 1, span):
            last = min(first + span - 1, count)
            self._paint(range(first, last, 2), crew, progress)
            self._paint(range(max(first - 1, 1), last, 2), crew, progress)
            for number in range(laid, last):
                self._lay(number, mels)
                self._painted.pop(number - 1, None)
            laid = last

    def _joins(self, number: int) -> bool:
        return number < len(self._windows) and self._windows[number].joined

    def _paint(self, numbers: range, crew: Crew, progress: Progress) -> None:
        if not numbers:
            return
        # Each share of a window's takes repeats its inversion, so they are split only for workers with nothing else.
        size = math.ceil(len(self._seeds) / max(crew.size // len(numbers), 1))
        shares = [slice(start, start + size) for start in range(0, len(self._seeds), size)]
        patches = [self._patch(number, takes) for number in numbers for takes in shares]
        frames, total = (sum(w.size for w in some) for some in ([self._windows[n] for n in numbers], self._windows))
        results = crew.map(
            {self._name(patch): pickle.dumps(patch) for patch in patches},
            lambda done: progress((self._frames + done * frames) / total),
        )
        self._frames += frames
        for i, number in enumerate(numbers):
            shared = results[i * len(shares) : (i + 1) * len(shares)]
            self._painted[number] = joined([safetensors.torch.load(result) for result in shared])

    def _patch(self, number: int, takes: slice) -> Patch:
        window, is_free, follows = self._windows[number], not number % 2, {}
        if not is_free and self._joins(number):
            follows["head"] = self._painted[number - 1]["tail"][takes].clone()
        if not is_free and self._joins(number + 1):
            follows["tail"] = self._painted[number + 1]["head"][takes].clone()
        heard = self._source.heard(window.start * mel.HOP, (window.start + window.size) * mel.HOP)
        leads = is_free and (self._joins(number) or self._joins(number + 1))
        return Patch(self._brief, window.start, heard, self._seeds[takes], follows, leads)

    def _name(self, patch: Patch) -> str:
        facts = self._version, patch.start, len(patch.heard[0]), patch.seeds
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    def _lay(self, number: int, mels: list[Tape]) -> None:
        window = self._windows[number]
        for take, (tape, spectrum) in enumerate(zip(mels, self._painted[number]["mel"], strict=True)):
            if window.joined:
                before = self._painted[number - 1]["mel"][take, -OVERLAP:]
                spectrum[:OVERLAP] = torch.lerp(before, spectrum[:OVERLAP], FADE)
            tape.append(np.full((window.start - tape.shape[0], mel.BANDS), math.log(mel.FLOOR)))
            tape.append(spectrum[: -OVERLAP if self._joins(number + 1) else None].numpy())
