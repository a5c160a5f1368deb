"""Notices when the music goes round in a loop for longer than the prompt ever did, and how to get out.

A run is the number of notes for which the keys have repeated those one lag earlier. Arrays are by lag, from 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.audio.notes import KEYS
from nexttake.daemon.kernels.lanes import kernel
from nexttake.daemon.pco_mamba.motifs import SPAN

FIGURE = 16  # the longest lag at which a repeat is a figure, and not a theme's return
LAGS = np.arange(1, SPAN + 1, dtype=np.int32)
USUAL = (2 * LAGS).clip(12, 64)  # a figure goes round three times, and a theme returns for a phrase or two
LONGEST = 32  # notes of a figure, whatever the prompt did
ROUNDS = 4  # times as long that a pattern may repeat
LEADING = 8  # notes for which the way out of a figure is shown
ESCAPE, URGING = 5.0, 0.5  # nats against a worn figure's keys; and more for each further note of any rut


@kernel("i4[:, ::1](i8[::1])")
def _figures(keys: Ints) -> Ints:
    """The runs after these keys, and the longest that there were."""
    found = np.zeros((2, FIGURE), np.int32)
    for i in range(len(keys)):
        for lag in range(min(i, FIGURE)):
            found[0, lag] = (found[0, lag] + 1) * (keys[i] == keys[i - lag - 1])
            found[1, lag] = max(found[1, lag], found[0, lag])
    return found


@kernel("i4[::1](i4[::1], f4[::1])")
def _lengthened(runs: Ints, history: Floats) -> Ints:
    longer = np.zeros_like(runs)
    for lag in range(1, len(runs)):
        longer[lag - 1] = (runs[lag - 1] + 1) * (history[lag] == history[0])
    return longer


def _way_out(history: Floats, period: int, depth: int) -> int:
    """The lag of what followed this figure the last time, or else of the beginning; 0 if that is the same figure."""
    keys = history[history >= 0]
    if len(keys) < depth + 2 * period:
        return 0
    again = np.flatnonzero((sliding_window_view(keys[depth:], period) == keys[:period]).all(1))
    if len(again):
        return depth + int(again[0])
    return len(keys) if set(keys[-period:]) - set(keys[:period]) else 0


class Ruts(NamedTuple):
    runs: Ints
    patience: Ints  # the runs at which each lag is worn out
    worn: Ints  # the places of those that are
    lag: int = 0  # of the passage that leads out of a figure
    left: int = 0  # notes of it that are still to be shown

    @classmethod
    def of(cls, keys: Ints, history: Floats) -> "Ruts":
        """A figure that the prompt repeats is changed when the prompt changed it: on the bar, as a rule.

        Here and below, `history` has the latest keys, newest first.
        """
        (latest, longest), runs, patience = _figures(keys), np.zeros_like(LAGS), USUAL.copy()
        is_repeated = longest >= LAGS[:FIGURE].clip(min=4)
        early = (longest - LAGS[:FIGURE] // 2).clip(max=LONGEST)  # common tones lengthen some runs a little
        runs[:FIGURE], patience[:FIGURE] = latest, np.where(is_repeated, early, USUAL[:FIGURE])
        # A prompt that is all figures is a pattern over some chords. It is led round them once, and may go on longer.
        is_pattern = len(set(keys)) > 4 and any(
            np.mean(keys[lag:] == keys[:-lag]) > 0.6 for lag in LAGS[:FIGURE][is_repeated]
        )
        patience[FIGURE:] *= ROUNDS if is_pattern else 1
        ruts = cls(runs, patience, runs[:0])._looking(history)
        return ruts._replace(left=min(ruts.lag, int(USUAL[-1]))) if is_pattern else ruts

    def after(self, history: Floats) -> "Ruts":
        runs = _lengthened(self.runs, history)
        return Ruts(runs, self.patience, self.worn, self.lag * (self.left > 1), self.left - 1)._looking(history)

    def _looking(self, history: Floats) -> "Ruts":
        worn = (self.runs >= self.patience).nonzero()[0]
        if len(worn) and worn[-1] >= FIGURE and self.runs[worn[-1]] > 2 * LONGEST:  # the way out has become the rut
            return self._replace(worn=worn, lag=0)
        if len(worn) and worn[0] < FIGURE:
            period, depth = int(worn[0]) + 1, int(worn[0] + 1 + self.runs[worn[0]])
            if not self.lag and (lag := _way_out(history, period, depth)):
                return self._replace(worn=worn[:0], lag=lag, left=LEADING)
        return self._replace(worn=worn[:0] if self.lag else worn)

    def key_bias(self, history: Floats) -> Floats:
        """With no way out, it is against all of a figure's keys, since one changed note would leave it a loop."""
        bias = np.zeros(KEYS)
        for place in self.worn:
            keys, excess = (
                history[0 if place < FIGURE else place : place + 1].astype(int),
                self.runs[place] - self.patience[place],
            )
            bias[keys] = np.minimum(bias[keys], -ESCAPE * (place < FIGURE) - URGING * excess)
        if self.lag and history[self.lag - 1] >= 0:
            bias[int(history[self.lag - 1])] += 2 * ESCAPE
        return bias
