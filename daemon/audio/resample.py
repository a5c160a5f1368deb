"""Sample-rate conversion, whole or as a stream whose state is a plain value."""

import math
from typing import NamedTuple

import numpy as np
import soxr

from nexttake.daemon.audio.arrays import Floats, padded

REACH = 200  # samples at the lower rate, beyond which soxr's filter has died away


def resample(audio: Floats, source_rate: int, rate: int) -> Floats:
    converted: Floats = audio if source_rate == rate else soxr.resample(audio, source_rate, rate)
    return converted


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
        return 0 if self.source_rate == self.rate else math.ceil(REACH * max(1, self.source_rate / self.rate))

    def feed(self, audio: Floats) -> tuple[Floats, "Resampler"]:
        kept = np.concatenate([self.kept, audio])
        settled = max((self.first + len(kept) - self.margin) * self.rate // self.source_rate, self.delivered)
        offset = self.first * self.rate // self.source_rate
        out = resample(kept, self.source_rate, self.rate)[self.delivered - offset : settled - offset]
        period = self.source_rate // math.gcd(self.source_rate, self.rate)
        first = max((settled * self.source_rate // self.rate - self.margin) // period * period, 0)
        return out, self._replace(kept=kept[first - self.first :].copy(), first=first, delivered=settled)

    def rest(self) -> Floats:
        """What is still owed, if the input ends here."""
        owed = round((self.first + len(self.kept)) * self.rate / self.source_rate) - self.delivered
        return self.feed(padded(self.kept[:0], after=2 * self.margin))[0][:owed]
