"""Puts an edited region back into the whole of its source."""

from collections.abc import Iterable, Iterator

import numpy as np

from nexttake.daemon.audio.arrays import Floats, Frames

FADE = 0.005  # seconds, inside the region
BLOCK = 2**18


def spliced(
    whole: Frames, start: int, stop: int, rate: int, blocks: Iterable[list[Floats]], count: int
) -> Iterator[list[Floats]]:
    """Blocks have `count` tracks: the take, which is the source outside the region, then any that are silent there."""

    def untouched(first: int, last: int) -> Iterator[list[Floats]]:
        for position in range(first, last, BLOCK):
            audio = whole[position : min(position + BLOCK, last)]
            yield [audio, *[np.zeros_like(audio)] * (count - 1)]

    # An edge that is the source's own has nothing to join.
    edges = start if start else -np.inf, stop if stop < whole.shape[0] else np.inf
    yield from untouched(0, position := start)
    for take, *others in blocks:
        frames = position + np.arange(len(take))
        share = (np.minimum(frames - edges[0], edges[1] - 1 - frames) / (FADE * rate)).clip(0, 1)[:, None]
        yield [share * take + (1 - share) * whole[position : position + len(take)], *(share * x for x in others)]
        position += len(take)
    yield from untouched(stop, whole.shape[0])
