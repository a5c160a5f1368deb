"""Which stretches of a region the model works on. All positions are in mel frames."""

import math
from typing import NamedTuple

import numpy as np

from nexttake.daemon.audio.arrays import Flags

LONGEST, SHORTEST, OVERLAP = 1024, 256, 128
QUANTUM = 32  # the UNet and the VAE together shrink time by this much
MARGIN = 24  # of context around the stem's sound


class Window(NamedTuple):
    start: int
    size: int
    joined: bool  # it overlaps the one before


def plan(active: Flags) -> list[Window]:
    """Windows that cover every active frame. A long run of them is split evenly, and long silences are left out."""
    frames, windows = np.flatnonzero(active), list[Window]()
    for run in np.split(frames, np.flatnonzero(np.diff(frames) > SHORTEST) + 1) if len(frames) else []:
        covered = windows[-1].start + windows[-1].size if windows else 0
        start, stop = max(int(run[0]) - MARGIN, 0), min(int(run[-1]) + 1 + MARGIN, len(active))
        joined = start < covered
        start = covered - OVERLAP if joined else start
        while covered < stop:
            count = max(math.ceil((stop - start - OVERLAP) / (LONGEST - OVERLAP)), 1)
            size = max(math.ceil((stop - start + (count - 1) * OVERLAP) / count / QUANTUM) * QUANTUM, SHORTEST)
            windows.append(Window(start, size, joined))
            covered, start, joined = start + size, start + size - OVERLAP, True
    return windows
