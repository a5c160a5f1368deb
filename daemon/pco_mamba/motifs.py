"""The composer's memory for motifs: its last SPAN notes, and how well the latest ones matched those at every lag.

A small SSM forgets a theme within a few bars. This finds the passages that the music most resembles just now, at pitch
or transposed, and offers the notes that followed them. Nothing here is learned: `Recall` weighs the offers.
"""

from typing import NamedTuple

import numpy as np

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.audio.notes import KEYS
from nexttake.daemon.kernels.lanes import kernel

SPAN, EDGE = 2048, 2
AT_PITCH, TRANSPOSED = 16, 8
OFFERS, TRAITS = AT_PITCH + TRANSPOSED, 14
WAIT, KEY, LENGTH, VELOCITY = range(4)
# Running means of a match. The first two may slip by a note, since a chord's notes come in any order.
BRIEFLY, AT_LENGTH, NEARBY, IN_CLASS, INTERVAL, RHYTHM, TOUCH = range(7)
NOTHING = -1000.0
F = np.float32


class Motifs(NamedTuple):
    past: Floats  # field, EDGE + lag - 1: the classes, newest first
    matches: Floats  # kind, likewise

    @classmethod
    def holding(cls, notes: Ints) -> "Motifs":
        """Notes x classes, oldest first, of which none has been matched yet."""
        past, latest = np.full((4, SPAN + 2 * EDGE), NOTHING, F), notes[::-1][:SPAN]
        past[:, EDGE : EDGE + len(latest)] = latest.T
        return cls(past, np.zeros((7, SPAN + 2 * EDGE), F))

    @property
    def keys(self) -> Floats:
        """By lag, from 1."""
        return self.past[KEY, EDGE:-EDGE]

    def notes(self) -> Ints:
        """Newest first."""
        return self.past[:, self.past[KEY] >= 0].T.astype(np.int64)


@kernel()
def _slide(means: Floats, hits: Floats, kept: float, slip: float) -> None:
    before = means.copy()
    for i in range(1, len(means) - 1):
        means[i] = F(kept) * max(before[i], max(before[i - 1], before[i + 1]) * F(slip)) + F(1 - kept) * hits[i]
        means[i] += F(1e-12)  # denormal numbers are slow


@kernel()
def _hear(past: Floats, matches: Floats, note: Floats) -> None:
    keys, step, count = past[KEY], note[KEY] - past[KEY, EDGE], past.shape[1]
    same, hits = np.empty(count, F), np.zeros(count, F)
    for i in range(count):
        same[i] = keys[i] == note[KEY]
    _slide(matches[BRIEFLY], same, 0.7, 0.75)
    _slide(matches[AT_LENGTH], same, 0.94, 0.93)
    for i in range(count - 2 * EDGE):
        hits[i + EDGE] = max(same[i + 2], F(0.8) * max(same[i + 1], same[i + 3]), F(0.6) * max(same[i], same[i + 4]))
    _slide(matches[NEARBY], hits, 0.85, 0.0)
    for i in range(count):
        octaves = (keys[i] - note[KEY]) / F(12)
        hits[i] = (octaves == np.rint(octaves)) & (keys[i] >= 0)
    _slide(matches[IN_CLASS], hits, 0.85, 0.0)
    for i in range(count - 1):
        off = abs(keys[i] - keys[i + 1] - step)
        hits[i] = (F(off == 0) + F(0.5) * F(off == 1)) * F(keys[i + 1] >= 0)  # a sequence within a key is off by one
    _slide(matches[INTERVAL], hits, 0.8, 0.0)
    for i in range(count):
        hits[i] = max(F(1) - abs(past[WAIT, i] - note[WAIT]) / (F(2.5) + F(0.3) * note[WAIT]), F(0))
    _slide(matches[RHYTHM], hits, 0.82, 0.0)
    for i in range(count):
        apart = abs(past[LENGTH, i] - note[LENGTH]) / F(12) + abs(past[VELOCITY, i] - note[VELOCITY]) / F(8)
        hits[i] = max(F(1) - apart, F(0))
    _slide(matches[TOUCH], hits, 0.8, 0.0)
    for field in range(4):
        past[field, EDGE + 1 : EDGE + SPAN] = past[field, EDGE : EDGE + SPAN - 1].copy()
        past[field, EDGE] = note[field]


@kernel()
def _best(scores: Floats, count: int) -> Ints:
    """The places of the highest scores above 0, the nearer first; -1 where there are too few."""
    places, least = np.full(count, -1), F(0)
    for i in range(EDGE, EDGE + SPAN):
        if scores[i] > least:
            at = count - 1
            while at and (places[at - 1] < 0 or scores[places[at - 1]] < scores[i]):
                places[at] = places[at - 1]
                at -= 1
            places[at] = i
            least = scores[places[-1]] if places[-1] >= 0 else least
    return places


@kernel()
def _offer(past: Floats, matches: Floats, offers: Ints, traits: Floats) -> None:
    keys, count = past[KEY], past.shape[1]
    plain, moved, m = np.zeros(count, F), np.zeros(count, F), matches
    for i in range(count - 1):
        known = F(keys[i + 1] >= 0)
        plain[i] = known * (
            m[BRIEFLY, i] + m[AT_LENGTH, i] + m[NEARBY, i] + F(0.7) * m[RHYTHM, i] + F(0.3) * m[TOUCH, i]
        )
        moved[i] = (
            known * F(keys[i + 1] != keys[EDGE]) * (m[INTERVAL, i] + F(0.6) * m[RHYTHM, i] + F(0.2) * m[TOUCH, i])
        )
    for slot, i in enumerate(np.concatenate((_best(plain, AT_PITCH), _best(moved, TRANSPOSED)))):
        shift = keys[EDGE] - keys[i + 1] if slot >= AT_PITCH else F(0)
        if i < 0 or not 0 <= keys[i] + shift < KEYS:
            continue
        for field in range(4):
            offers[slot, field] = past[field, i] + (shift if field == KEY else 0)
        ago = 0
        while ago < 16 and keys[EDGE + ago] != keys[i] + shift:
            ago += 1
        traits[slot, 0], traits[slot, 1], traits[slot, 2] = 1, slot >= AT_PITCH, np.log(i - EDGE + 1) / 4 - 1
        traits[slot, 3], traits[slot, 4] = keys[i + 1] == keys[EDGE], shift % 12 == 0
        traits[slot, 5], traits[slot, 6] = 2 / (1 + ago), 2 / (1 + past[WAIT, i] / 3)
        for kind in range(7):
            traits[slot, 7 + kind] = 4 * matches[kind, i] - 2


@kernel("Tuple((i8[:, :, ::1], f4[:, :, ::1]))(f4[:, ::1], f4[:, ::1], i8[:, :])")
def follow(past: Floats, matches: Floats, notes: Ints) -> tuple[Ints, Floats]:
    """Reads notes into the memory, in place. After each: the offers' classes, and their traits, which begin with 1."""
    offers, traits = np.zeros((len(notes), OFFERS, 4), np.int64), np.zeros((len(notes), OFFERS, TRAITS), F)
    for t in range(len(notes)):
        _hear(past, matches, notes[t].astype(F))
        _offer(past, matches, offers[t], traits[t])
    return offers, traits
