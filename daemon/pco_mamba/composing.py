"""The composer as a stream: it reads notes as they come, and draws one note at a time.

Time is counted in whole samples at the performer's rate. The times of `Notes` are seconds on the same clock.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nexttake.daemon import chance
from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY, NO_NOTES, NOTE, Notes, notes_of, shifted
from nexttake.daemon.pco_mamba.anchor import Anchor, Manner, recent
from nexttake.daemon.pco_mamba.authors import Authors
from nexttake.daemon.pco_mamba.drawing import draw, luck_of
from nexttake.daemon.pco_mamba.kernels.composer import Cue, Ensemble, FusedComposer, Memory
from nexttake.daemon.pco_mamba.kernels.trunk import MOST_ROWS
from nexttake.daemon.pco_mamba.motifs import LENGTH, Motifs
from nexttake.daemon.pco_mamba.networks import composer
from nexttake.daemon.pco_mamba.networks.composer import LENGTHS, STYLES, TICK, VELOCITIES, WAITS
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.pco_mamba.steering import Steering

TICK_SAMPLES = round(TICK * RATE)
MIN_P = (0.003, 0.05, 0.01, 0.02)  # for each field; long waits are spread thin, and cutting them speeds the music up
EARLY = 2 * TICK_SAMPLES  # a note due this little before the cut is played on it
RESTRIKE = 5 * TICK_SAMPLES  # no key is struck twice within this
FINGERS = 10
SHORTEST_RING = 0.15  # seconds for which a note held at the cut is held on
AIMS = ("density", "scale", "register")  # the steering that moves the anchor
HANDED_OVER = 192  # notes that another composer reads when it takes over
NEVER = -(2**60)


class Upcoming(NamedTuple):
    onset: int
    classes: list[int]


class Mind(NamedTuple):
    seed: int
    steering: Steering
    memory: Memory
    cue: Cue | None  # until it has heard a note
    heard: Notes  # the latest of the musician's own, whose manner is kept to
    anchor: Anchor
    struck: Ints  # each key's latest onset
    draws: int = 0
    upcoming: Upcoming | None = None  # drawn, but not yet read; with none, the composer rests
    author: str = ""  # whose weights its memory was read with

    def earlier(self, samples: int) -> "Mind":
        """For a clock that starts so many samples later."""
        upcoming = self.upcoming and self.upcoming._replace(onset=self.upcoming.onset - samples)
        heard, steering = shifted(self.heard, -samples / RATE), self.steering.earlier(samples)
        return self._replace(steering=steering, heard=heard, struck=self.struck - samples, upcoming=upcoming)


class Reading(NamedTuple):
    """What the composer made of some notes. Every take of a prompt starts from it."""

    notes: Notes
    mind: Mind
    held: Ints  # the notes whose end was not heard
    held_logits: list[Floats]  # and the scores of their lengths


def last_chord(manner: Manner, start: int, stop: int, velocity: int) -> Notes:
    """The triad, major or minor, that the music's pitch classes suggest most, in its register."""
    triads = [(root + np.array([0, third, 7])) % 12 for third in (4, 3) for root in range(12)]
    triad = max(triads, key=lambda classes: float(manner.classes[classes] @ (1.2, 1, 1)))
    middle = int(np.clip(manner.register @ np.arange(KEYS) + LOWEST_KEY, 48, 84))
    pitches = middle - 4 + (triad - middle + 4) % 12
    pitches = np.append(pitches, pitches[0] - [12, 24] if pitches[0] >= 52 else pitches[0] - 12)
    return notes_of(np.full(len(pitches), start / RATE), 0.7 * (stop - start) / RATE, pitches, velocity)


def _is_due(mind: Mind, end: int) -> bool:
    ending = mind.steering.ending
    return mind.upcoming is not None and mind.upcoming.onset < (min(end, ending.chord - RESTRIKE) if ending else end)


def _performed(note: Upcoming, steering: Steering) -> tuple[float, float, int, int]:
    (onset, (_, key, length, velocity)), ending = note, steering.ending
    seconds = min(LENGTHS[length] * TICK, (ending.chord - onset) / RATE if ending else np.inf)
    softer = 1 - 0.25 * ending.progress(onset) if ending else 1
    return onset / RATE, seconds, key + LOWEST_KEY, steering.touch(softer * VELOCITIES[velocity])


def _after(mind: Mind, note: Upcoming, cue: Cue) -> Mind:
    """Its memory has read the note."""
    (wait, key, length, velocity), struck = note.classes, mind.struck.copy()
    anchor = mind.anchor.after(WAITS[wait] * TICK, key, length, velocity, mind.memory.motifs.keys)
    struck[key] = note.onset
    return mind._replace(cue=cue, struck=struck, anchor=anchor)


def _ended(notes: Notes, mind: Mind, end: int) -> tuple[Notes, Mind]:
    """With the last chord, if that comes before `end`."""
    ending = mind.steering.ending
    if not (ending and mind.upcoming and ending.chord < end):
        return notes, mind
    velocity = mind.steering.touch(0.8 * mind.anchor.manner.velocity)
    notes = np.concatenate([notes, last_chord(mind.anchor.manner, ending.chord, ending.stop, velocity)])
    return notes, mind._replace(steering=mind.steering._replace(ending=None), upcoming=None)


class Composing:
    def __init__(self, authors: Authors) -> None:
        self.authors = authors

    def blank(self, steering: Steering) -> Mind:
        """A composer that has heard nothing."""
        self.authors.check(steering.composer)
        anchor = Anchor.on(
            Manner.of(notes_of(0, 1, 60, 64), 0, steering), NO_NOTES, self.authors.default.blank.motifs.keys
        )
        return Mind(0, steering, self.authors.default.blank, None, NO_NOTES, anchor, np.full(KEYS, NEVER))

    def read(self, mind: Mind, notes: Notes, now: int = 0) -> Reading:
        """The musician's notes, up to `now`. The cost depends on them alone. The composer rests afterwards."""
        ticks = np.rint(notes["onset"] / TICK).astype(np.int64)
        order = np.lexsort((notes["pitch"], ticks))
        ticks, ordered, last = ticks[order], notes[order], int(mind.struck.max()) // TICK_SAMPLES
        waits = np.diff(ticks, prepend=max(last, ticks[0] - composer.OPENING_WAIT)).clip(min=0)
        classes = composer.encode(waits, ordered["pitch"], ordered["length"] / TICK, ordered["velocity"])
        held = np.flatnonzero(np.isinf(ordered["length"]))
        classes[held, LENGTH] = composer.UNKNOWN_LENGTH
        model, mind = self._author(mind)
        (cues, memory), struck = model.read(classes, STYLES.index(mind.steering.style), mind.memory), mind.struck.copy()
        logits = [model.logits(cues.at(max(i - 1, 0)), list(classes[i, :LENGTH])) for i in held.tolist()]
        np.maximum.at(struck, ordered["pitch"] - LOWEST_KEY, ticks * TICK_SAMPLES)
        heard = recent(np.concatenate([mind.heard, notes]))
        anchor = Anchor.on(Manner.of(heard, now / RATE, mind.steering), heard, memory.motifs.keys)
        mind = mind._replace(memory=memory, cue=cues.at(-1), heard=heard, anchor=anchor, struck=struck, upcoming=None)
        return Reading(notes, mind, order[held], logits)

    def released(self, reading: Reading, seed: int) -> Notes:
        """The notes before time 0, each held one with a likely length, given how long it has sounded."""
        notes = reading.notes.copy()
        luck = chance.uniform(seed, chance.Purpose.RELEASES, 0, len(reading.held))
        for note, logits, number in zip(reading.held, reading.held_logits, luck, strict=True):
            lengths = np.maximum(LENGTHS * TICK, SHORTEST_RING - notes["onset"][note])
            possible = min(-notes["onset"][note], LENGTHS[-1] * TICK) <= LENGTHS * TICK
            notes["length"][note] = lengths[draw(logits, np.where(possible, 0, -np.inf), 1, MIN_P[LENGTH], number)]
        return notes

    def take_over(self, mind: Mind, now: int = 0) -> Mind:
        """Start playing at `now`, unless nothing was ever heard."""
        return self._draw(*self._author(mind), now, EARLY) if len(mind.heard) else mind

    def steer(self, mind: Mind, steering: Steering, now: int) -> Mind:
        """From `now` on. The note already drawn is drawn again."""
        if len(mind.heard) and any(getattr(steering, aim) != getattr(mind.steering, aim) for aim in AIMS):
            manner = Manner.of(mind.heard, float(mind.heard["onset"][-1]) + 0.3, steering)
            mind = mind._replace(anchor=mind.anchor._replace(manner=manner, ahead=0.0, louder=0.0))
        mind = mind._replace(steering=steering)
        return self._draw(*self._author(mind), now) if mind.upcoming else mind

    def until(self, mind: Mind, end: int) -> tuple[Notes, Mind]:
        """The notes that start before sample `end`."""
        return self.each_until([mind], [end])[0]

    def each_until(self, minds: list[Mind], ends: list[int]) -> list[tuple[Notes, Mind]]:
        """Likewise for several, with the same results. Those of one author are batched."""
        models, minds = map(list, zip(*map(self._author, minds), strict=True))
        results = [(NO_NOTES, mind) for mind in minds]
        for model in dict.fromkeys(models):
            due = [i for i, mind in enumerate(minds) if models[i] is model and _is_due(mind, ends[i])]
            for batch in (due[first : first + MOST_ROWS] for first in range(0, len(due), MOST_ROWS)):
                played = self._play(model, [minds[i] for i in batch], [ends[i] for i in batch])
                for i, result in zip(batch, played, strict=True):
                    results[i] = result
        return [_ended(*result, end) for result, end in zip(results, ends, strict=True)]

    def _play(self, model: FusedComposer, minds: list[Mind], ends: list[int]) -> Iterator[tuple[Notes, Mind]]:
        styles = np.array([STYLES.index(mind.steering.style) for mind in minds])
        ensemble, made = Ensemble(model, [mind.memory for mind in minds], styles), [list[Any]() for _ in minds]
        # The layers are in the ensemble until the end, but the anchor reads the motifs as they advance.
        minds = [m._replace(memory=m.memory._replace(motifs=x)) for m, x in zip(minds, ensemble.motifs, strict=True)]
        while due := {i: m.upcoming for i, m in enumerate(minds) if m.upcoming and _is_due(m, ends[i])}:
            cues = ensemble.read(np.array(list(due)), np.array([note.classes for note in due.values()]))
            for (i, note), cue in zip(due.items(), cues, strict=True):
                made[i].append(_performed(note, minds[i].steering))
                minds[i] = self._draw(model, _after(minds[i], note, cue), note.onset)
        for notes, mind, memory in zip(made, minds, ensemble.memories(), strict=True):
            yield np.array(notes, NOTE), mind._replace(memory=memory)

    def _author(self, mind: Mind) -> tuple[FusedComposer, Mind]:
        """If it has changed, it catches up from the memory for motifs."""
        model, stamp = self.authors.named(mind.steering.composer)
        if stamp != mind.author and mind.cue:
            notes = mind.memory.motifs.notes()[::-1]
            memory = model.blank._replace(motifs=Motifs.holding(notes[:-HANDED_OVER]))
            cues, memory = model.read(notes[-HANDED_OVER:], STYLES.index(mind.steering.style), memory)
            mind = mind._replace(memory=memory, cue=cues.at(-1))
        return model, mind._replace(author=stamp)

    def _draw(self, model: FusedComposer, mind: Mind, now: int, grace: int = 0) -> Mind:
        """The next note, given that nothing was played between the last one and `now`."""
        steering, anchor = mind.steering, mind.anchor
        if anchor.manner.step and not (steering.bpm or steering.ending):
            steering = steering.on_grid(anchor.manner.step, float(mind.heard["onset"][-1]) - anchor.manner.late)
        luck = luck_of(mind.seed, mind.draws)
        note: list[int] = []
        cue = mind.cue
        assert cue

        def choose(bias: Floats) -> int:
            note.append(draw(model.logits(cue, note), bias, steering.temperature, MIN_P[len(note)], luck[len(note)]))
            return note[-1]

        # After a long silence the music starts again at once, as after the longest rest that suits it.
        longest = int(WAITS[anchor.manner.longest_wait >= WAITS * TICK][-1]) * TICK_SAMPLES
        last = max(int(mind.struck.max()), now - longest)
        onsets, welcome = steering.timed(last, WAITS * TICK_SAMPLES, now)
        possible = last + WAITS * TICK_SAMPLES >= now - grace
        if np.count_nonzero(mind.struck > now - RESTRIKE) >= FINGERS:
            possible &= onsets >= now + RESTRIKE
        onset = int(onsets[choose(np.where(possible, anchor.wait_bias() + welcome * bool(mind.steering.bpm), -np.inf))])
        if steering.bpm:  # the composer reads what was played, so that it picks up the pulse
            note[0] = int(composer.nearest(WAITS, np.array((onset - last) / TICK_SAMPLES)))
        choose(np.where(mind.struck > onset - RESTRIKE, -np.inf, anchor.key_bias(mind.memory.motifs.keys)))
        choose(anchor.length_bias())
        choose(anchor.velocity_bias())
        return mind._replace(draws=mind.draws + 1, upcoming=Upcoming(onset, note))
