"""Audio too long to hold in memory, in a file of raw floats."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from nexttake.daemon.audio.arrays import Floats

IN_MEMORY = 16 * 2**20  # bytes; a longer tape goes to a temporary file


class Tape:
    def __init__(self, file: Any, channels: int) -> None:
        self._file, self._channels = file, channels

    @property
    def shape(self) -> tuple[int, int]:
        return self._file.seek(0, io.SEEK_END) // (4 * self._channels), self._channels

    def append(self, audio: Floats) -> None:
        self._file.seek(0, io.SEEK_END)
        self._file.write(np.asarray(audio, np.float32).tobytes())

    def __getitem__(self, span: slice) -> Floats:
        start, stop, _ = span.indices(self.shape[0])
        audio = np.empty((max(stop - start, 0), self._channels), np.float32)
        self._file.seek(4 * self._channels * start)
        self._file.readinto(audio.data)
        return audio


@contextmanager
def scratch_tape(channels: int) -> Iterator[Tape]:
    with SpooledTemporaryFile(IN_MEMORY) as file:
        yield Tape(file, channels)
