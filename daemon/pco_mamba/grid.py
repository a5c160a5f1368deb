"""Finds the grid that a sequenced prompt lies on, so that its take can stay on it."""

import numpy as np

from nexttake.daemon.audio.arrays import Floats

FEWEST, TOGETHER = 8, 0.035  # chords; seconds
FINEST, COARSEST = 0.06, 0.17  # seconds of a step
EXACT, TRANSCRIBED, ENOUGH = 0.001, 0.004, 24  # RMS seconds off the grid; chords that make the second believable


def found(onsets: Floats) -> tuple[float, float]:
    """Its step, and how far the last onset lies after one, in seconds. The step is 0 for a human's timing."""
    chords = onsets[np.diff(onsets, prepend=-np.inf) > TOGETHER]
    if len(chords) < FEWEST:
        return 0, 0
    waits = np.diff(chords)
    shortest = float(waits[waits < 1.1 * waits.min() + 0.01].mean())
    for step in (shortest / parts for parts in (1, 2, 3, 4) if shortest / parts >= FINEST):
        counts = np.concatenate([[0], np.rint(waits / step).cumsum()])
        slope = float(np.cov(counts, chords)[0, 1] / counts.var(ddof=1))
        off = chords - slope * counts
        if off.std() < (TRANSCRIBED if len(chords) >= ENOUGH else EXACT):
            late = float(onsets[-1] - off.mean() - slope * counts[-1])
            return slope / 2 ** max(np.ceil(np.log2(slope / COARSEST)), 0), late
    return 0, 0
