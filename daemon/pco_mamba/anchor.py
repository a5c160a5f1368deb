"""Holds the composer near the prompt's manner, from which it otherwise drifts, and out of loops.

Each rule is a feedback loop: it compares a running mean of what was played with the prompt's, and biases the next
note's scores against the difference. While the music stays close, the composer is left alone.
"""

import math
from typing import NamedTuple

import numpy as np

from nexttake.daemon.audio.arrays import Flags, Floats
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY, Notes
from nexttake.daemon.kernels.lanes import kernel
from nexttake.daemon.pco_mamba import grid
from nexttake.daemon.pco_mamba.networks.composer import LENGTHS, TICK, VELOCITIES, WAITS
from nexttake.daemon.pco_mamba.ruts import Ruts
from nexttake.daemon.pco_mamba.steering import Steering

RECENT_SECONDS, RECENT_NOTES = 30, 48  # the manner is that of the prompt's end: whichever of these is longer
LONGEST_REST = 3.0  # seconds of a pause that count against the density
BRISK = 8  # notes a second above which the pace is held in notes, not in seconds
CHORD = 3  # ticks within which notes sound together
CLASS_OF_KEY = (np.arange(KEYS) + LOWEST_KEY) % 12
RELATED = np.array([3, 0, 1, 1, 1, 2, 0, 2, 1, 1, 1, 0]) / 13  # what one pitch class suggests of the others
SPREAD = np.exp(-0.5 * ((np.arange(KEYS)[:, None] - np.arange(KEYS)) / 4) ** 2)
SPREAD /= SPREAD.sum(1, keepdims=True)  # row k: the register around key k
OCTAVES = np.arange(KEYS) / 12
FREE_DRIFT = 0.3  # octaves
LOG_LENGTHS = np.log(LENGTHS * TICK)

# How hard each rule pulls, in nats for a unit of difference. Chosen on the validation pieces, so that takes stray a
# little less than the true continuations do, without becoming less likely under the composer.
PACE, HASTE = 0.3, 1.2  # the first alone would overshoot, in bursts and rests
PULSE_LEAN, TEXTURE, ARTICULATION, TOUCH = 0.7, 2.0, 0.4, 1 / 120
KEY_LEAN, KEY_PULL, REGISTER_LEAN, REGISTER_PULL = 0.25, 0.7, 0.05, 1.0
OVERUSE, TRILLING, DRIFTING, STRAYING, FORBIDDEN = 70.0, 50.0, 5.0, 0.6, 1e4


def recent(notes: Notes) -> Notes:
    count = int(np.count_nonzero(notes["onset"] > notes["onset"][-1] - RECENT_SECONDS))
    return notes[-max(count, RECENT_NOTES) :]


def _pulse(waits: Floats) -> Floats:
    """Among the waits between chords. A few notes say little."""
    ticks = waits[waits > CHORD * TICK][-256:, None] / TICK
    near = np.exp(-0.5 * ((WAITS - ticks) / (0.5 + 0.04 * ticks)) ** 2).sum(0) + 0.3
    lean = np.log(near) - np.average(np.log(near), weights=near)
    return np.asarray(lean * (WAITS > CHORD))


class Manner(NamedTuple):
    rate: float  # notes a second
    longest_wait: float  # seconds
    pulse: Floats  # nats in favour of each wait, by how often the like of it was played
    step: float  # of the grid that it is on, or 0
    late: float  # by which its last note follows a step
    chords: float  # share of notes struck with the one before
    classes: Floats  # share of each pitch class
    forbidden: Flags  # keys outside the scale that was asked for
    register: Floats  # share of the notes around each key
    outside: Floats  # semitones by which each key lies beyond the range played, and a little more
    favourite: float  # share of the most used key
    pair: float  # and the most that two keys may have for a few seconds
    log_length: float
    velocity: float

    @classmethod
    def of(cls, notes: Notes, now: float, steering: Steering) -> "Manner":
        density, scale = steering.density, steering.scale
        waits = np.diff(notes["onset"], append=now).clip(0, LONGEST_REST)
        waits[-1] = min(waits[-1], max(waits[:-1].max(initial=0), 0.5))  # silence after the end is not a rest
        keys = np.bincount(notes["pitch"] - LOWEST_KEY, minlength=KEYS) / len(notes)
        classes: Floats = np.bincount(CLASS_OF_KEY, keys).astype(float)
        doubt = 6 / (6 + len(notes))  # a few notes say little of key and register
        related = np.sum([share * np.roll(RELATED, i) for i, share in enumerate(classes)], 0)
        classes = np.isin(range(12), list(scale)) / len(scale) if scale else (1 - doubt) * classes + doubt * related
        register = (1 - doubt) * (keys[:, None] * SPREAD).sum(0) + doubt * SPREAD[20:64].mean(0)
        moved = np.interp(np.arange(KEYS) - steering.register, np.arange(KEYS), register)
        low, high = np.array([notes["pitch"].min(), notes["pitch"].max()]) - LOWEST_KEY + steering.register
        rate = len(notes) / max(waits.sum(), 0.5)
        step, late = (0, 0) if density else grid.found(notes["onset"])
        return cls(
            rate=density or max(rate, 0.5),
            longest_wait=max(1.25 * waits.max(), 1.0, 4 / (density or math.inf)),
            pulse=np.zeros(len(WAITS)) if density else _pulse(waits[:-1]),
            step=step,
            late=late,
            chords=float(np.mean(waits[:-1] <= CHORD * TICK)) if len(notes) > 1 else 0.3,
            classes=classes,
            forbidden=np.isin(CLASS_OF_KEY, list(scale or range(12)), invert=True),
            register=moved / moved.sum(),
            outside=(np.abs(np.arange(KEYS) - (low + high) / 2) - max(high - low, 24) / 2 - 4).clip(min=0),
            favourite=min(max(keys.max(), 0.1), 0.45 if np.count_nonzero(keys) > 4 else 0.22),
            pair=float(np.clip(np.sort(keys)[-2:].sum() + 0.1, 0.36, 0.75 if np.count_nonzero(keys) > 4 else 0.5)),
            log_length=float(np.log(np.minimum(notes["length"], now + 0.3 - notes["onset"]).clip(0.03, 12)).mean()),
            velocity=float(notes["velocity"].mean()),
        )


@kernel()
def _towards(wanted: float, played: float, lean: float, pull: float) -> float:
    return lean * math.log(wanted) + pull * math.log(wanted / played)


@kernel("f8[::1](UniTuple(f8[::1], 3), b1[::1], f8, f8, UniTuple(f8[::1], 4))")
def _key_bias(
    wanted: tuple[Floats, ...], forbidden: Flags, favourite: float, pair: float, played: tuple[Floats, ...]
) -> Floats:
    (wanted_classes, wanted_register, outside), (classes, register, keys, lately) = wanted, played
    drift, first, second = 0.0, 0, 1  # the two keys most used of late
    for key in range(KEYS):
        drift += (register[key] - wanted_register[key]) * OCTAVES[key]
        if key != first and lately[key] > lately[first]:
            first, second = key, first
        elif key != first and lately[key] > lately[second]:
            second = key
    drift = math.copysign(max(abs(drift) - FREE_DRIFT, 0), drift)
    in_key = [_towards(wanted_classes[i] + 0.02, classes[i] + 0.02, KEY_LEAN, KEY_PULL) for i in range(12)]
    trilling, bias = max(lately[first] + lately[second] - pair, 0), np.empty(KEYS)
    for key in range(KEYS):
        in_register = _towards(wanted_register[key] + 0.002, register[key] + 0.002, REGISTER_LEAN, REGISTER_PULL)
        bias[key] = in_key[CLASS_OF_KEY[key]] + in_register - DRIFTING * drift * OCTAVES[key]
        bias[key] -= OVERUSE * max(keys[key] - favourite, 0) + TRILLING * trilling * (key in (first, second))
        bias[key] -= STRAYING * outside[key] + FORBIDDEN * forbidden[key]
    return bias


@kernel("f8[::1](f8[::1], f8, f8, f8, f8)")
def _wait_bias(pulse: Floats, rate: float, longest: float, pace: float, chordier: float) -> Floats:
    bias = np.empty(len(WAITS))
    for i, wait in enumerate(WAITS):
        bias[i] = pace * min(wait * TICK * rate, 3) + PULSE_LEAN * pulse[i] - TEXTURE * chordier * (wait <= CHORD)
        bias[i] -= FORBIDDEN * (wait * TICK > longest)
    return bias


@kernel("f8[::1](f8[::1], i8, i8)")
def _counted(shares: Floats, played: int, memory: int) -> Floats:
    """Running means over so many notes."""
    after = np.empty(len(shares))
    for i, share in enumerate(shares):
        after[i] = share * (1 - 1 / memory) + (i == played) / memory
    return after


class Anchor(NamedTuple):
    manner: Manner
    ruts: Ruts
    classes: Floats  # running means, like the manner's
    register: Floats
    keys: Floats
    lately: Floats  # likewise, but quicker
    ahead: float = 0.0  # notes ahead of the prompt's pace
    hastier: float = 0.0  # running means, less the manner's
    chordier: float = 0.0
    longer: float = 0.0
    louder: float = 0.0

    @classmethod
    def on(cls, manner: Manner, notes: Notes, history: Floats) -> "Anchor":
        return cls(
            manner, Ruts.of(notes["pitch"] - LOWEST_KEY, history), manner.classes, manner.register, *np.zeros((2, KEYS))
        )

    def wait_bias(self) -> Floats:
        manner = self.manner
        pace = PACE * self.ahead / min(manner.rate, BRISK) + HASTE * self.hastier
        return _wait_bias(manner.pulse, manner.rate, manner.longest_wait, pace, self.chordier)

    def key_bias(self, history: Floats) -> Floats:
        """`history` has the latest keys, newest first."""
        manner, played = self.manner, (self.classes, self.register, self.keys, self.lately)
        wanted = manner.classes, manner.register, manner.outside
        return _key_bias(wanted, manner.forbidden, manner.favourite, manner.pair, played) + self.ruts.key_bias(history)

    def length_bias(self) -> Floats:
        bias: Floats = -ARTICULATION * self.longer * LOG_LENGTHS
        return bias

    def velocity_bias(self) -> Floats:
        bias: Floats = -self.louder * VELOCITIES * TOUCH
        return bias

    def after(self, wait: float, key: int, length: int, velocity: int, history: Floats) -> "Anchor":
        """`wait` is in seconds, the rest are classes. `history` begins with this note."""
        manner = self.manner
        return Anchor(
            manner,
            ruts=self.ruts.after(history),
            classes=_counted(self.classes, CLASS_OF_KEY[key], 64),
            register=self.register + (SPREAD[key] - self.register) / 48,
            keys=_counted(self.keys, key, 48),
            lately=_counted(self.lately, key, 20),
            ahead=self.ahead * (1 - 1 / 256) + 1 - wait * manner.rate,
            hastier=self.hastier + (1 - wait * manner.rate - self.hastier) / 12,
            chordier=self.chordier + ((wait <= CHORD * TICK) - manner.chords - self.chordier) / 32,
            longer=self.longer + (float(LOG_LENGTHS[length]) - manner.log_length - self.longer) / 32,
            louder=self.louder + (int(VELOCITIES[velocity]) - manner.velocity - self.louder) / 48,
        )
