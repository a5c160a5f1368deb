"""The first pass over a prompt: the few whole-signal facts that the stream needs before it starts."""

from typing import NamedTuple

import numpy as np

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import Floats, Frames, downmix_weights, padded

SLICE = 0.05  # seconds
SLICES_A_BLOCK = 40
SILENCE = 1e-4  # of the loudest slice's power
TUNING_WINDOW, TUNING_WINDOWS = 0.37, 24


class Survey(NamedTuple):
    offset: Floats  # each channel's DC
    downmix: Floats  # each channel's weight; one that is out of phase has a negative one
    level: float  # RMS of the downmix over the playing, silence excluded
    start: int  # the playing lies between these frames
    stop: int

    def mono(self, audio: Floats) -> Floats:
        """At unit level."""
        weights = (self.downmix / self.level).astype(np.float32)
        return np.asarray(np.einsum("tc,c->t", audio, weights) - self.offset @ weights, np.float32)


def nothing_heard() -> NexttakeError:
    return NexttakeError("No piano note was heard in the prompt; choose a region in which the piano plays.")


def survey(audio: Frames, rate: int) -> Survey:
    (frames, channels), size = audio.shape, round(SLICE * rate)
    means, powers, covariance = [], [], np.zeros((channels, channels))
    for start in range(0, frames - size + 1, SLICES_A_BLOCK * size):
        block = audio[start : start + SLICES_A_BLOCK * size]
        slices = block[: len(block) // size * size].T.astype(np.float64, order="C").reshape(channels, -1, size)
        means.append(slices.mean(2))
        slices -= means[-1][..., None]
        powers.append(np.einsum("cst,cst->s", slices, slices))
        covariance += np.einsum("cst,dst->cd", slices, slices)
    if not covariance.any():
        raise nothing_heard()
    power = np.concatenate(powers)
    playing = np.flatnonzero(power > SILENCE * power.max())
    downmix = downmix_weights(covariance)
    level = np.sqrt(downmix @ covariance @ downmix / (len(playing) * size))
    offset = np.concatenate(means, 1)[:, playing].mean(1).astype(np.float32)
    return Survey(offset, downmix, float(level), int(playing[0]) * size, min((int(playing[-1]) + 2) * size, frames))


def tuning_windows(frames: int, rate: int) -> list[slice]:
    size = round(TUNING_WINDOW * rate)
    starts = np.linspace(0, max(frames - size, 0), min(frames // size + 1, TUNING_WINDOWS)).astype(int)
    return [slice(start, start + size) for start in starts]


def tuning(windows: list[Floats], rate: int) -> float:
    """Cents above A = 440 Hz, within a quarter tone: the circular mean of the partials' distance from the scale."""
    size = round(TUNING_WINDOW * rate)
    length = 1 << size.bit_length()
    frames = np.stack([padded(window, after=size - len(window)) for window in windows])
    # Higher partials are stretched, and lower ones are not resolved.
    low, high = (round(hertz * length / rate) for hertz in (130, 1400))
    level = np.log(np.abs(np.fft.rfft(frames * np.hanning(size).astype(np.float32), length)[:, low:high]) + 1e-9)
    before, at, after = level[:, :-2], level[:, 1:-1], level[:, 2:]
    peaks = (at > before) & (at >= after) & (at > level.max(1, keepdims=True) - 2.5)
    before, at, after = before[peaks], at[peaks], after[peaks]
    hertz = (low + 1 + peaks.nonzero()[1] + (after - before) / (2 * (2 * at - before - after))) * rate / length
    return float(np.angle(np.exp(at + 2j * np.pi * 12 * np.log2(hertz / 440)).sum()) * 100 / (2 * np.pi))
