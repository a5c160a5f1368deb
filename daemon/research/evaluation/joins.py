"""How much the cut between a prompt and its take stands out."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nexttake.daemon.audio.arrays import Floats, rms

MOMENTS = 400


class Join(NamedTuple):
    step: float  # dB from the 100 ms before the cut to the 100 ms after it
    click: float  # the share of the prompt's own moments that click less; 0.5 is an ordinary moment
    change: float  # likewise, for the change of spectrum


def _click(around: Floats, rate: int) -> Floats:
    """The roughest sample within half a millisecond of each row's middle, over the row's typical one."""
    rough, middle, near = np.abs(np.diff(around, 4)), around.shape[1] // 2 - 2, max(rate // 2000, 3)
    ratio: Floats = rough[:, middle - near : middle + near].max(1) / (np.median(rough[:, :middle], 1) + 1e-12)
    return ratio


def _change(around: Floats, rate: int) -> Floats:
    """The distance between the spectra of each row's halves, on a loudness-like scale."""
    halves = around.reshape(len(around), 2, -1)
    before, after = (np.abs(np.fft.rfft(halves * np.hanning(halves.shape[2]))) ** 0.5).transpose(1, 0, 2)
    change: Floats = np.linalg.norm(after - before, axis=1) / (np.linalg.norm(after + before, axis=1) + 1e-12)
    return change


def join(prompt: Floats, take: Floats, rate: int) -> Join:
    """Click and change are measured in the first channel."""
    span = rate // 10
    windows = sliding_window_view(np.concatenate([prompt[:, 0], take[:span, 0]]), 2 * span)
    around = windows[np.append(np.linspace(0, len(windows) - span, MOMENTS).astype(int), -1)]
    ranks = [float(np.mean(values[:-1] < values[-1])) for values in (_click(around, rate), _change(around, rate))]
    return Join(float(20 * np.log10(rms(take[:span]) / rms(prompt[-span:]))), *ranks)
