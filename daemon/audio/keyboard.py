"""Keys and pedal as they are played -> notes with their sounding lengths."""

import math
from collections import Counter

import numpy as np

from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY, Notes, notes_of


class Keyboard:
    def __init__(self) -> None:
        self._notes: list[list[float]] = []
        self._sounding: dict[int, list[float]] = {}
        self._fingers: Counter[int] = Counter()  # editors let notes of one key overlap
        self._pedal = False
        self.latest = -math.inf  # when a key last moved

    @property
    def is_held(self) -> bool:
        return any(self._fingers.values())

    def key(self, now: float, pitch: int, velocity: int) -> None:
        self.latest = max(self.latest, now)
        if velocity:
            self._end(pitch, now)
            self._notes.append(self._sounding.setdefault(pitch, [now, math.inf, pitch, velocity]))
        self._fingers[pitch] = max(self._fingers[pitch] + (1 if velocity else -1), 0)
        self._damp(now)

    def pedal(self, now: float, value: int) -> None:
        self._pedal = value >= 64
        self._damp(now)

    def lift(self, now: float) -> None:
        self._fingers.clear()
        self._damp(now)

    def take(self, before: float = math.inf) -> Notes:
        """Hands over the notes that have ended or that began before this time, as far as they run without a gap."""
        self._notes.sort()
        count = next(
            (i for i, (onset, length, *_) in enumerate(self._notes) if length == math.inf and onset >= before), None
        )
        taken, self._notes = self._notes[:count], self._notes[len(self._notes) if count is None else count :]
        notes = notes_of(*np.array(taken).reshape(-1, 4).T)
        return notes[(notes["pitch"] >= LOWEST_KEY) & (notes["pitch"] < LOWEST_KEY + KEYS)]

    def _damp(self, now: float) -> None:
        for pitch in [pitch for pitch in self._sounding if not (self._pedal or self._fingers[pitch])]:
            self._end(pitch, now)

    def _end(self, pitch: int, now: float) -> None:
        if note := self._sounding.pop(pitch, None):
            note[1] = max(now - note[0], 0)
