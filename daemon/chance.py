"""Randomness by position: a draw depends on the seed and on what it is for, never on the draws before it."""

from enum import IntEnum

import numpy as np

from nexttake.daemon.audio.arrays import Floats


class Purpose(IntEnum):
    NOTES = 0
    RELEASES = 1
    HISS = 2
    ROOM = 3
    VARIATION = 4


def uniform(seed: int, purpose: Purpose, start: int, count: int) -> Floats:
    """Numbers `start` to `start + count` of an endless series in [0, 1)."""
    bits = np.random.PCG64([seed, purpose])
    bits.advance(start % 2**128)
    return np.random.Generator(bits).random(count)


def normal(seed: int, purpose: Purpose, start: int, count: int) -> Floats:
    """Likewise, by Box and Muller's method: numpy's own uses a varying number of draws."""
    radius, angle = uniform(seed, purpose, 2 * start, 2 * count).reshape(-1, 2).T
    return np.asarray(np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle), np.float32)
