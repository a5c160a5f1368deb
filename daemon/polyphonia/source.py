"""A region as the model hears it: mix and stem in mono at its rate, and where the stem sounds."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import Flags, Floats, Frames, downmix_weights, excerpt
from nexttake.daemon.audio.resample import resampled_span
from nexttake.daemon.audio.tape import Tape
from nexttake.daemon.polyphonia import mel

PIECE = 16  # seconds
SILENCE = 10 ** (-55 / 10)  # of the mix's loudest moment; a separator's leakage lies below this


class Facts(NamedTuple):
    digest: str
    deviation: float
    downmix: Floats


class Source(NamedTuple):
    mix: Frames
    stem: Frames
    rate: int
    downmix: Floats
    mono: Tape  # mix and stem, at the model's rate
    alone: bool  # the model hears the stem, not the mix
    offset: float  # the model's input is (audio - offset) * gain
    gain: float
    silence: float  # the mean square below which the stem does not sound
    active: Flags  # by mel frame

    def heard(self, start: int, stop: int) -> tuple[Tensor, Tensor, Tensor | None]:
        """The model's input, the stem, and the rest if the model hears it. Positions are at the model's rate."""
        mix, stem = torch.from_numpy(excerpt(self.mono, start, stop)).T
        inside = torch.arange(start, stop).remainder(2**40) < self.mono.shape[0]
        given = ((stem if self.alone else mix) - self.offset * inside) * self.gain
        return given, stem * self.gain, None if self.alone else (mix - stem) * self.gain


def pieces(frames: int, rate: int) -> Iterator[tuple[int, int]]:
    return ((start, min(start + PIECE * rate, frames)) for start in range(0, frames, PIECE * rate))


def facts(mix: Frames, rate: int, name: str = "region") -> Facts:
    (frames, channels), digest = mix.shape, hashlib.sha256(repr((mix.shape, rate)).encode())
    covariance = np.zeros((channels, channels))
    for start, stop in pieces(frames, rate):
        digest.update((piece := mix[start:stop]).tobytes())
        centred = piece - piece.mean(0, dtype=np.float64)
        covariance += centred.T @ centred
    if not covariance.any():
        raise NexttakeError(f"The {name} is silent; choose a region in which it plays.")
    return Facts(
        digest.hexdigest(), float(np.sqrt(covariance.trace() / channels / frames)), downmix_weights(covariance)
    )


def is_in(stem: Frames, mix: Frames, rate: int) -> bool:
    """False if subtracting the stem would plainly add it, inverted, instead of removing it."""
    shared = own = whole = 1e-30
    for start, stop in pieces(mix.shape[0], rate):
        a, b = (excerpt(x, start, stop).astype(np.float64).ravel() for x in (stem, mix))
        shared, own, whole = shared + float(a @ b), own + float(a @ a), whole + float(b @ b)
    luck = np.sqrt(whole / own / (50 * mix.shape[0] / rate))  # how far the rest may happen to resemble the stem
    return bool(shared / own > 1 - max(0.7, 3 * luck))


def prepared(mix: Frames, stem: Frames, rate: int, alone: bool, mono: Tape) -> Source:
    """Fills `mono`, an empty tape of two channels."""
    length = -(-mix.shape[0] * mel.RATE // rate)
    downmix = facts(stem, rate, "stem").downmix.astype(np.float32)
    powers, extremes, total = [], [], 0.0
    for start, stop in pieces(length, mel.RATE):
        both = np.stack([resampled_span(x, rate, mel.RATE, start, stop) @ downmix for x in (mix, stem)], 1)
        mono.append(both)
        frames = excerpt(both, 0, len(both) + -len(both) % mel.HOP).reshape(-1, mel.HOP, 2)
        powers.append(np.square(frames - frames.mean(1, keepdims=True)).mean(1))
        given = both[:, int(alone)]
        extremes += [given.min(), given.max()]
        total += float(given.sum(dtype=np.float64))
    power, offset = np.concatenate(powers), total / length
    silence, peak = SILENCE * float(power.max()), float(np.abs(np.array(extremes) - offset).max())
    active = power[:, 1] > silence
    if not active.any() or not peak:
        raise NexttakeError("The stem is silent; choose a region in which it plays.")
    return Source(mix, stem, rate, downmix, mono, alone, offset, mel.PEAK / peak, silence, active)
