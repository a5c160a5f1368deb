"""How the musician steers the composer. Times are in samples at the performer's rate, on the composer's clock."""

from typing import NamedTuple

import numpy as np

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.pco_mamba.networks.performer import RATE

STEPS_A_BEAT, QUIETEST = 4, 4
ON_THE_BEAT = 0.7  # nats in favour of a beat over the steps between beats, at full strength


class Ending(NamedTuple):
    """The music slows from `start`, and its last chord has died away at `stop`."""

    start: int
    stop: int

    @property
    def chord(self) -> int:
        return self.stop - min(round(0.4 * (self.stop - self.start)), 3 * RATE)

    def progress(self, clock: int) -> float:
        return min(max((clock - self.start) / max(self.chord - self.start, 1), 0), 1)


class Steering(NamedTuple):
    temperature: float = 1.0
    style: str = "any"
    density: float | None = None  # notes a second
    scale: frozenset[int] | None = None  # pitch classes
    loudness: float = 0  # MIDI velocity above the prompt's
    register: float = 0  # semitones above the prompt's
    bpm: float | None = None
    grid: float = 1.0  # how far each onset is moved towards the grid
    downbeat: float = 0
    ending: Ending | None = None
    composer: str | None = None  # one that the user has taught

    def earlier(self, samples: int) -> "Steering":
        """For a clock that starts so many samples later."""
        ending = self.ending and Ending(self.ending.start - samples, self.ending.stop - samples)
        return self._replace(downbeat=self.downbeat - samples, ending=ending)

    def touch(self, velocity: float) -> int:
        return min(max(round(velocity + self.loudness), QUIETEST), 127)

    def on_grid(self, step: float, origin: float) -> "Steering":
        """Both in seconds."""
        return self._replace(bpm=60 / (STEPS_A_BEAT * step), grid=1.0, downbeat=round(origin * RATE))

    def timed(self, last: int, waits: Ints, earliest: int) -> tuple[Ints, Floats]:
        """Where each wait after the `last` onset puts a note, and how welcome it is there."""
        if not self.bpm:
            slowing = 1 + self.ending.progress(last) ** 2 if self.ending else 1
            return np.rint(last + slowing * waits).astype(np.int64).clip(min=earliest), np.zeros(len(waits))
        step, free = RATE * 60 / (self.bpm * STEPS_A_BEAT), (last + waits).clip(min=earliest)
        # Counted from the downbeat each time, so that no error adds up.
        steps = np.rint((free - self.downbeat) / step).clip(min=np.ceil((earliest - 1 - self.downbeat) / step))
        onsets = np.rint(free + self.grid * (self.downbeat + steps * step - free)).astype(np.int64)
        return onsets.clip(min=max(earliest, last)), ON_THE_BEAT * self.grid * (steps % STEPS_A_BEAT == 0)
