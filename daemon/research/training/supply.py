"""Rendered examples for the batches. A GPU learns from them faster than all the cores make them, so they are reused."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numba
import numpy as np
import torch
from numpy.random import Generator
from torch.utils.data import DataLoader, Dataset

POOL = 2000  # the latest examples, from which those that are not new are drawn
Example = TypeVar("Example")


class Renders(Dataset[Any]):
    def __init__(self, render: Callable[[Generator], object]) -> None:
        self._render = render

    def __getitem__(self, seed: int) -> object:
        with torch.device("cpu"):
            return self._render(np.random.default_rng(seed))


def _one_thread(worker: int) -> None:
    numba.set_num_threads(1)


def _as_it_is(example: Example) -> Example:
    return example


class Supply(Generic[Example]):
    def __init__(self, render: Callable[[Generator], Example], uses: int) -> None:
        """`render` needs no GPU. Each of its examples is used about `uses` times."""
        self._renders, self._uses, self._owed = Renders(render), uses, 0.0
        self._pool = deque[Example](maxlen=POOL if uses > 1 else 0)
        self._new: Iterator[Example] | None = None

    def batch(self, random: Generator, rows: int) -> list[Example]:
        self._new = self._new or self._started(int(random.integers(2**62)))
        self._owed += rows / self._uses
        new = list(itertools.islice(self._new, count := min(int(np.ceil(self._owed)), rows)))
        self._owed -= count
        self._pool += new
        return new + [self._pool[random.integers(len(self._pool))] for _ in range(rows - count)]

    def _started(self, seed: int) -> Iterator[Example]:
        """Beside a GPU, the other cores render ahead."""
        workers = 0 if torch.get_default_device().type == "cpu" else max(numba.get_num_threads() - 1, 1)
        loader = DataLoader(
            self._renders,
            batch_size=None,
            sampler=range(seed, seed + 2**40),
            num_workers=workers,
            collate_fn=_as_it_is,
            worker_init_fn=_one_thread,
            prefetch_factor=8 if workers else None,
        )
        return iter(loader)
