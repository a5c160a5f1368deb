"""Array types. Audio is float32, frames x channels, or frames alone where it is mono by construction."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Complexes = NDArray[np.complexfloating[Any, Any]]


class Frames(Protocol):
    """Audio that can be sliced in time: an array, or a region too long to hold in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, span: slice, /) -> Floats: ...


def padded(audio: Floats, before: int = 0, after: int = 0) -> Floats:
    """With silence around it."""
    out = np.zeros((before + len(audio) + after, *audio.shape[1:]), audio.dtype)
    out[before : before + len(audio)] = audio
    return out


def rms(audio: Floats) -> float:
    return float(np.sqrt(np.square(audio, dtype=np.float64).mean()))


def rise(size: int) -> Floats:
    """A raised-cosine fade from 0 to 1."""
    return (np.sin(np.linspace(0, np.pi / 2, size, endpoint=False)) ** 2).astype(np.float32)
