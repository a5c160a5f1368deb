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


def excerpt(audio: Frames, start: int, stop: int) -> Floats:
    """Exactly these frames, with silence where they lie outside the audio."""
    inside = audio[max(start, 0) : max(stop, 0)]
    before = min(max(-start, 0), stop - start)
    return padded(inside, before, stop - start - before - len(inside))


def downmix_weights(covariance: Floats) -> Floats:
    """The channels' mean, but with any that is out of phase turned over."""
    leading = np.linalg.eigh(covariance)[1][:, -1]
    return np.where(leading * leading[np.abs(leading).argmax()] < 0, -1.0, 1.0) / len(leading)
