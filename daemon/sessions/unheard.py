"""Keys and pedal sent to a session that is not playing. They wait for its next job, as rows that a file can keep."""

import struct

from nexttake.bridge.protocol import Note, Pedal
from nexttake.daemon.audio.keyboard import Keyboard
from nexttake.daemon.audio.notes import Notes, shifted

ROW = struct.Struct("<dBB")  # seconds on the daemon's monotonic clock, key, velocity
PEDAL = 255  # in place of a key
LATEST = 1e9  # seconds: no machine has been up for longer, so such a row is damaged


class Unheard:
    def __init__(self, rows: bytes = b"") -> None:
        """They may be cut short anywhere."""
        self.rows = bytearray(rows[: len(rows) - len(rows) % ROW.size])
        self.saved = len(self.rows)

    def add(self, gesture: Note | Pedal, arrived: float) -> None:
        key, value = (gesture.key, gesture.velocity) if isinstance(gesture, Note) else (PEDAL, gesture.value)
        self.rows += ROW.pack(arrived - gesture.age, key, value)

    def phrase(self) -> tuple[Notes, float]:
        """The notes, timed from the first, and the seconds until a key last moved."""
        keyboard = Keyboard()
        for when, key, value in self._sound_rows():
            if key == PEDAL:
                keyboard.pedal(when, value)
            else:
                keyboard.key(when, key, value)
        start = notes["onset"][0] if len(notes := keyboard.take()) else 0
        return shifted(notes, -start), max(keyboard.latest - start, 0.01)

    def after_hearing(self) -> "Unheard":
        """The pedal stays where it is."""
        left = Unheard()
        left.rows += b"".join([ROW.pack(*row) for row in self._sound_rows() if row[1] == PEDAL][-1:])
        return left

    def _sound_rows(self) -> list[tuple[float, int, int]]:
        return [row for row in ROW.iter_unpack(self.rows) if abs(row[0]) < LATEST and row[2] < 128]
