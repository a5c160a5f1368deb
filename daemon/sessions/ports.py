"""A playing session's notes in and out: MIDI ports, and OSC."""

import heapq
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import mido

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Gesture, Note, Pedal, Play, Played, TakeOver
from nexttake.daemon.audio.midi import SUSTAIN
from nexttake.daemon.audio.notes import Notes
from nexttake.daemon.audio.speaker import pick

SOFT_PEDAL = 67


def _open(direction: str, name: str, **options: Any) -> Any:
    try:
        names = getattr(mido, f"get_{direction}_names")()
        return getattr(mido, f"open_{direction}")(pick(f"MIDI {direction}", name, names), **options)
    except ImportError:
        raise NexttakeError("MIDI ports need a package; run `pip install python-rtmidi`.", "failed") from None
    except (OSError, SystemError) as error:
        raise NexttakeError(f"The MIDI ports cannot be opened ({error}); check the MIDI system.", "failed") from None


def _gesture(message: Any, session: str) -> Gesture | None:
    if message.type in ("note_on", "note_off"):
        return Note(session=session, key=message.note, velocity=message.velocity * (message.type == "note_on"))
    if message.is_cc(SUSTAIN):
        return Pedal(session=session, value=message.value)
    return TakeOver(session=session) if message.is_cc(SOFT_PEDAL) and message.value >= 64 else None


class Ports:
    """Sends each note when the loudspeaker reaches it."""

    def __init__(
        self, stack: ExitStack, request: Play, hear: Callable[[Gesture], None], tell: Callable[[Played], None]
    ) -> None:
        self._request, self._tell = request, tell
        self._due: list[tuple[float, int, int]] = []  # time, velocity, key
        self._down: Counter[int] = Counter()
        self._out = request.midi_out and stack.enter_context(_open("output", request.midi_out))
        stack.callback(self.release)

        def received(message: Any) -> None:
            if gesture := _gesture(message, request.session):
                hear(gesture)

        if request.midi_in:
            stack.enter_context(_open("input", request.midi_in, callback=received))

    def schedule(self, notes: Notes) -> None:
        for onset, length, key, velocity in notes.tolist() if self._out or self._request.notes else []:
            heapq.heappush(self._due, (onset, velocity, key))
            heapq.heappush(self._due, (onset + length, 0, key))

    def send_until(self, now: float) -> None:
        while self._due and self._due[0][0] <= now:
            _, velocity, key = heapq.heappop(self._due)
            # A key struck again is released first, and then only by the last of its notes.
            if self._down[key] if velocity else self._down[key] == 1:
                self._send(key, 0)
            self._down[key] += 1 if velocity else -1
            if velocity:
                self._send(key, velocity)

    def release(self) -> None:
        for key in +self._down:
            self._send(key, 0)
        self._due.clear()
        self._down.clear()

    def _send(self, key: int, velocity: int) -> None:
        if self._out:
            self._out.send(mido.Message("note_on" if velocity else "note_off", note=key, velocity=velocity))
        if self._request.notes:
            self._tell(Played(session=self._request.session, key=key, velocity=velocity))
