"""Keys and pedal as rows that a file can keep. Unlike a note, a row is whole at once, so a kill loses no held key."""

import struct

from nexttake.bridge.protocol import Note, Pedal
from nexttake.daemon.audio.keyboard import Keyboard
from nexttake.daemon.audio.notes import Notes, within

ROW = struct.Struct("<dBB")  # seconds, key, velocity
PEDAL = 255  # in place of a key
LATEST = 1e9  # seconds: no machine has been up for longer, so such a row is damaged


class KeyLog:
    def __init__(self, rows: bytes = b"") -> None:
        """They may be cut short anywhere."""
        self.rows = bytearray(rows[: len(rows) - len(rows) % ROW.size])

    def add(self, gesture: Note | Pedal, arrived: float) -> None:
        key, value = (gesture.key, gesture.velocity) if isinstance(gesture, Note) else (PEDAL, gesture.value)
        self.rows += ROW.pack(arrived - gesture.age, key, value)

    def replayed(self) -> Keyboard:
        keyboard = Keyboard()
        for when, key, value in self._sound_rows():
            if key == PEDAL:
                keyboard.pedal(when, value)
            else:
                keyboard.key(when, key, value)
        return keyboard

    def notes(self, seconds: float) -> Notes:
        """Those of a take of this length."""
        return within(self.replayed().take(), seconds)

    def last_pedal(self) -> bytes:
        return b"".join([ROW.pack(*row) for row in self._sound_rows() if row[1] == PEDAL][-1:])

    def _sound_rows(self) -> list[tuple[float, int, int]]:
        return [row for row in ROW.iter_unpack(self.rows) if abs(row[0]) < LATEST and row[2] < 128]
