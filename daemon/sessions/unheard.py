"""Keys and pedal sent to a session that is not playing. They wait for its next job, on the daemon's monotonic clock."""

from nexttake.daemon.audio.key_log import KeyLog
from nexttake.daemon.audio.notes import Notes, shifted


class Unheard(KeyLog):
    def __init__(self, rows: bytes = b"") -> None:
        super().__init__(rows)
        self.saved = len(self.rows)
        self.is_inherited = bool(self.rows)  # from another run, whose clock may not be this one's

    def phrase(self) -> tuple[Notes, float]:
        """The notes, timed from the first, and the seconds until a key last moved."""
        keyboard = self.replayed()
        start = notes["onset"][0] if len(notes := keyboard.take()) else 0
        return shifted(notes, -start), max(keyboard.latest - start, 0.01)

    def after_hearing(self) -> "Unheard":
        """The pedal stays where it is."""
        left = Unheard()
        left.rows += self.last_pedal()
        return left
