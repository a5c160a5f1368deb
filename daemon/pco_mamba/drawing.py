"""From the composer's scores for one field of a note to the class that is played."""

from functools import lru_cache

import numpy as np

from nexttake.daemon import chance
from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.kernels.lanes import kernel
from nexttake.daemon.pco_mamba.networks.composer import CLASSES

PAGE = 128  # notes; seeding a generator for each would take a tenth of its time


@kernel("i8(f8[::1], f8[::1], f8, f8, f8)")
def draw(logits: Floats, bias: Floats, temperature: float, min_p: float, luck: float) -> int:
    """The class in which `luck`, in [0, 1), falls. Those less likely than `min_p` of the best are left out."""
    scores = np.empty(len(logits))
    for i in range(len(logits)):  # heat loosens the composer, but not the rules
        scores[i] = logits[i] / temperature + bias[i] / min(temperature, 1)
    best, total = scores.max(), 0.0
    for i in range(len(scores)):
        odds = np.exp(scores[i] - best)
        scores[i] = total = total + odds * (odds >= min_p)
    return int(np.searchsorted(scores, luck * total, "right"))


@lru_cache(64)
def _page(seed: int, page: int) -> Floats:
    size = PAGE * len(CLASSES)
    return chance.uniform(seed, chance.Purpose.NOTES, page * size, size).reshape(PAGE, -1)


def luck_of(seed: int, note: int) -> Floats:
    """By field."""
    return np.asarray(_page(seed, note // PAGE)[note % PAGE])
