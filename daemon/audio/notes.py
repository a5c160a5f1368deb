"""Piano notes, as one structured array."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

LOWEST_KEY, KEYS = 21, 88

# Times are in seconds. A length includes the pedal, and is infinite for a note whose end was not heard.
NOTE = np.dtype([("onset", "f8"), ("length", "f8"), ("pitch", "i8"), ("velocity", "i8")])
Notes = NDArray[np.void]
NO_NOTES: Notes = np.zeros(0, NOTE)


def notes_of(onset: ArrayLike, length: ArrayLike, pitch: ArrayLike, velocity: ArrayLike) -> Notes:
    """In order of onset, then pitch."""
    notes = np.zeros(np.size(onset), NOTE)
    notes["onset"], notes["length"], notes["pitch"], notes["velocity"] = onset, length, pitch, velocity
    return notes[np.lexsort((notes["pitch"], notes["onset"]))]


def shifted(notes: Notes, seconds: float) -> Notes:
    moved = notes.copy()
    moved["onset"] += seconds
    return moved


def merged(*parts: Notes) -> Notes:
    return np.sort(np.concatenate([NO_NOTES, *parts]), order="onset")


class NoteLog:
    """Notes gathered in one buffer: thousands of small arrays, kept among large passing ones, fragment the heap."""

    def __init__(self, notes: Notes = NO_NOTES) -> None:
        self._buffer = bytearray(notes.tobytes())

    @classmethod
    def of_bytes(cls, data: bytes) -> "NoteLog":
        """They may be cut short anywhere."""
        return cls(np.frombuffer(data, NOTE, len(data) // NOTE.itemsize))

    def add(self, notes: Notes) -> None:
        self._buffer += notes.tobytes()

    def release(self, now: float) -> None:
        """Ends the notes so far. The log only ever grows, so this is a row too, with no velocity."""
        self.add(notes_of(now, 0, 0, 0))

    def since(self, byte: int) -> bytes:
        return bytes(self._buffer[byte:])

    def all(self) -> Notes:
        rows = np.frombuffer(self._buffer, NOTE)
        is_note = rows["velocity"] > 0
        ends = np.minimum.accumulate(np.where(is_note, np.inf, rows["onset"])[::-1])[::-1]
        return ended_by(rows[is_note], ends[is_note])


def ended_by(notes: Notes, end: float | NDArray[np.float64]) -> Notes:
    """With every note released at `end` or earlier."""
    cut = notes.copy()
    cut["length"] = np.minimum(cut["length"], end - cut["onset"])
    return cut


def within(notes: Notes, seconds: float) -> Notes:
    """Earlier notes are moved to time 0, and none sounds after `seconds`."""
    kept = notes[notes["onset"] < seconds]
    kept["onset"] = kept["onset"].clip(0)
    return ended_by(kept, seconds)
