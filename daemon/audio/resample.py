"""Sample-rate conversion, whole or as a stream whose state is a plain value."""

import math
from typing import NamedTuple

import numpy as np
import soxr

from nexttake.daemon.audio.arrays import Floats, Frames, excerpt, padded

REACH = 200  # samples at the lower rate, beyond which soxr's filter has died away


def resample(audio: Floats, source_rate: int, rate: int) -> Floats:
    converted: Floats = audio if source_rate == rate else soxr.resample(audio, source_rate, rate)
    return converted


def _margin(source_rate: int, rate: int) -> int:
    return 0 if source_rate == rate else math.ceil(REACH * max(1, source_rate / rate))


def _start_of_input(source_rate: int, rate: int, start: int) -> int:
    """The latest instant that both rates sample, early enough for the filter to have settled at output `start`."""
    period = source_rate // math.gcd(source_rate, rate)
    return (start * source_rate // rate - _margin(source_rate, rate)) // period * period


def resampled_span(audio: Frames, source_rate: int, rate: int, start: int, stop: int) -> Floats:
    """Frames `start` to `stop` of the audio at the new rate, reading no more than they need."""
    first, last = _start_of_input(source_rate, rate, start), stop * source_rate // rate + _margin(source_rate, rate)
    offset = first * rate // source_rate
    return resample(excerpt(audio, first, last), source_rate, rate)[start - offset : stop - offset]


class Resampler(NamedTuple):
    """soxr's own stream cannot be copied or saved, so this one keeps the input that its filter still needs."""

    source_rate: int
    rate: int
    kept: Floats
    first: int = 0  # where `kept` starts in the input; always on an instant that both rates sample
    delivered: int = 0

    @classmethod
    def start(cls, source_rate: int, rate: int, *channels: int) -> "Resampler":
        return cls(source_rate, rate, np.zeros((0, *channels), np.float32))

    @property
    def margin(self) -> int:
        return _margin(self.source_rate, self.rate)

    def feed(self, audio: Floats) -> tuple[Floats, "Resampler"]:
        kept = np.concatenate([self.kept, audio])
        settled = max((self.first + len(kept) - self.margin) * self.rate // self.source_rate, self.delivered)
        offset = self.first * self.rate // self.source_rate
        out = resample(kept, self.source_rate, self.rate)[self.delivered - offset : settled - offset]
        first = max(_start_of_input(self.source_rate, self.rate, settled), 0)
        return out, self._replace(kept=kept[first - self.first :].copy(), first=first, delivered=settled)

    def rest(self) -> Floats:
        """What is still owed, if the input ends here."""
        owed = round((self.first + len(self.kept)) * self.rate / self.source_rate) - self.delivered
        return self.feed(padded(self.kept[:0], after=2 * self.margin))[0][:owed]


class Converted:
    """Audio seen at another rate and with another number of channels, which repeat the source's in turn."""

    def __init__(self, audio: Frames, source_rate: int, rate: int, channels: int) -> None:
        self._audio, self._rates = audio, (source_rate, rate)
        self.shape = audio.shape[0] * rate // source_rate, channels

    def __getitem__(self, span: slice) -> Floats:
        start, stop, _ = span.indices(self.shape[0])
        audio = resampled_span(self._audio, *self._rates, start, max(stop, start))
        if self.shape[1] == 1:
            return np.asarray(audio.mean(1, keepdims=True))
        return np.ascontiguousarray(audio[:, np.arange(self.shape[1]) % audio.shape[1]])
