"""The composer as a stream: it reads the prompt's notes once, then draws one note at a time.

Time is counted in whole samples at the performer's rate, from the cut.
"""

from typing import NamedTuple

import numpy as np

from nexttake.daemon import chance
from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY, NOTE, Notes
from nexttake.daemon.pco_mamba.anchor import Anchor
from nexttake.daemon.pco_mamba.kernels.composer import FusedComposer, Memory, copied
from nexttake.daemon.pco_mamba.networks import composer
from nexttake.daemon.pco_mamba.networks.composer import LENGTH, LENGTHS, STYLES, TICK, VELOCITIES, WAITS
from nexttake.daemon.pco_mamba.networks.performer import RATE

TICK_SAMPLES = round(TICK * RATE)
MIN_P = (0.003, 0.05, 0.01, 0.02)  # for each field; long waits are spread thin, and cutting them speeds the music up
EARLY = 2 * TICK_SAMPLES  # a note due this little before the cut is played on it
RESTRIKE = 5 * TICK_SAMPLES  # no key is struck twice within this
FINGERS = 10
SHORTEST_RING = 0.15  # seconds for which a note held at the cut is held on
GRID = 4  # steps a beat


class Steering(NamedTuple):
    temperature: float = 1.0
    style: str = "any"
    density: float | None = None  # notes a second
    scale: frozenset[int] | None = None  # pitch classes
    bpm: float | None = None


class Reading(NamedTuple):
    """What the composer made of a prompt. Every take starts from it."""

    notes: Notes  # before time 0
    steering: Steering
    memory: Memory
    context: Floats
    clock: int  # the last onset
    held: Ints  # the notes whose end was not heard
    held_logits: list[Floats]  # and the scores of their lengths


class Mind(NamedTuple):
    seed: int
    steering: Steering
    memory: Memory
    anchor: Anchor
    struck: Ints  # each key's latest onset
    drawn: int  # notes so far
    clock: int  # the onset of `upcoming`
    upcoming: list[int]  # the classes of the next note, which is drawn but not yet read


def draw(logits: Floats, min_p: float, luck: float) -> int:
    """The class in which `luck`, in [0, 1), falls. Those less likely than `min_p` of the best are left out."""
    odds = np.exp(logits - logits.max())
    odds[odds < min_p] = 0
    cumulative = odds.cumsum()
    return int(cumulative.searchsorted(luck * cumulative[-1], "right"))


def on_grid(onsets: Ints, bpm: float) -> Ints:
    step = RATE * 60 / (bpm * GRID)
    return np.rint(np.rint(onsets / step) * step).astype(np.int64)


class Composing:
    def __init__(self, model: FusedComposer) -> None:
        self._model = model

    def read(self, notes: Notes, steering: Steering) -> Reading:
        ticks = np.rint(notes["onset"] / TICK).astype(np.int64)
        order = np.lexsort((notes["pitch"], ticks))
        ticks, ordered = ticks[order], notes[order]
        waits = np.diff(ticks, prepend=ticks[0] - composer.OPENING_WAIT)
        classes = composer.encode(waits, ordered["pitch"], ordered["length"] / TICK, ordered["velocity"])
        held = np.flatnonzero(np.isinf(ordered["length"]))
        classes[held, LENGTH] = composer.UNKNOWN_LENGTH
        memory = copied(self._model.blank)
        contexts = self._model.read(classes, STYLES.index(steering.style), memory)
        logits = [self._model.logits(contexts[max(i - 1, 0)], list(classes[i, :LENGTH])) for i in held.tolist()]
        return Reading(notes, steering, memory, contexts[-1].copy(), int(ticks[-1]) * TICK_SAMPLES, order[held], logits)

    def released(self, reading: Reading, seed: int) -> Notes:
        """The prompt's notes, each held one with a likely length, given how long it has sounded."""
        notes = reading.notes.copy()
        luck = chance.uniform(seed, chance.Purpose.RELEASES, 0, len(reading.held))
        for note, logits, number in zip(reading.held, reading.held_logits, luck, strict=True):
            lengths = np.maximum(LENGTHS * TICK, SHORTEST_RING - notes["onset"][note])
            possible = min(-notes["onset"][note], LENGTHS[-1] * TICK) <= LENGTHS * TICK
            notes["length"][note] = lengths[draw(np.where(possible, logits, -np.inf), MIN_P[LENGTH], number)]
        return notes

    def begin(self, reading: Reading, seed: int) -> Mind:
        anchor = Anchor.on(reading.notes, reading.steering.density, reading.steering.scale)
        struck = np.full(KEYS, -RESTRIKE)
        np.maximum.at(struck, reading.notes["pitch"] - LOWEST_KEY, (reading.notes["onset"] * RATE).astype(np.int64))
        # After a long silence the music starts again at once, as after the longest rest that suits it.
        longest = WAITS[anchor.manner.longest_wait >= WAITS * TICK][-1] * TICK_SAMPLES
        mind = Mind(seed, reading.steering, reading.memory, anchor, struck, 0, max(reading.clock, -int(longest)), [])
        return self._draw(mind, reading.context)

    def until(self, mind: Mind, end: int) -> tuple[Notes, Mind]:
        """The notes that start before sample `end`."""
        made = []
        if mind.clock < end:
            mind = mind._replace(memory=copied(mind.memory))
        while mind.clock < end:
            _, key, length, velocity = mind.upcoming
            made.append((mind.clock / RATE, LENGTHS[length] * TICK, key + LOWEST_KEY, VELOCITIES[velocity]))
            context = self._model.read(np.array([mind.upcoming]), STYLES.index(mind.steering.style), mind.memory)
            mind = self._draw(mind, context[0])
        return np.array(made, NOTE), mind

    def _draw(self, mind: Mind, context: Floats) -> Mind:
        steering, anchor = mind.steering, mind.anchor
        luck = chance.uniform(mind.seed, chance.Purpose.NOTES, len(MIN_P) * mind.drawn, len(MIN_P))
        note: list[int] = []

        def choose(bias: Floats) -> int:
            logits = self._model.logits(context, note) / steering.temperature + bias / min(steering.temperature, 1)
            note.append(draw(logits, MIN_P[len(note)], luck[len(note)]))
            return note[-1]

        onsets: Ints = mind.clock + WAITS * TICK_SAMPLES
        possible = onsets >= -EARLY  # nothing was played between the prompt's last note and the cut
        onsets = on_grid(onsets.clip(min=0), steering.bpm) if steering.bpm else onsets.clip(min=0)
        if np.count_nonzero(mind.struck > mind.clock - RESTRIKE) >= FINGERS:
            possible &= onsets >= mind.clock + RESTRIKE
        onset = int(onsets[choose(np.where(possible, anchor.wait_bias(), -np.inf))])
        if steering.bpm:  # the composer reads what was played, so that it picks up the pulse
            note[0] = int(composer.nearest(WAITS, np.array((onset - mind.clock) / TICK_SAMPLES)))

        key = choose(np.where(mind.struck > onset - RESTRIKE, -np.inf, anchor.key_bias()))
        length, velocity = choose(anchor.length_bias()), choose(anchor.velocity_bias())
        struck = mind.struck.copy()
        struck[key] = onset
        anchor = anchor.after((onset - max(mind.clock, 0)) / RATE, key, length, velocity)
        return mind._replace(anchor=anchor, struck=struck, drawn=mind.drawn + 1, clock=onset, upcoming=note)
