"""Who plays when. The session yields to the player, and takes over on a command or after a pause."""

import numpy as np

from nexttake.bridge.protocol import Control, Gesture, Note, Pedal, Rest, TakeOver
from nexttake.daemon.audio.key_log import KeyLog
from nexttake.daemon.audio.keyboard import Keyboard
from nexttake.daemon.audio.notes import Notes
from nexttake.daemon.pco_mamba.composing import Mind
from nexttake.daemon.pco_mamba.live import DELAY
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.sessions.session import Session

LONGEST_HOLD = 0.6  # seconds after which a held note is read without its length, so that a takeover finds little to do


class Duet:
    """`clock` is the composer's next sample; the player's notes are timed by what was audible, a little before it."""

    def __init__(self, session: Session, mind: Mind) -> None:
        self._session, self._composing = session, session.engine.composing
        self.mind, self.clock = mind, 0
        self.heard, self._keyboard = KeyLog(), Keyboard()
        self._waiting = False  # for the player to pause
        self._moved_at = 0  # what was audible when a control last moved: a downbeat is given by ear

    def act(self, gesture: Gesture, when: float) -> bool:
        """Returns whether the session's own notes are to stop."""
        match gesture:
            case Note():
                self.heard.add(gesture, when)
                self._keyboard.key(when - gesture.age, gesture.key, gesture.velocity)
                self._waiting = self._waiting or bool(gesture.velocity)
                return bool(gesture.velocity) and self._rest()
            case Pedal():
                self.heard.add(gesture, when)
                self._keyboard.pedal(when - gesture.age, gesture.value)
            case TakeOver():
                self.take_over()
            case Rest():
                self._waiting = False
                return self._rest()
            case Control():
                self._session.control(gesture)
                self._moved_at = round(when * RATE) - DELAY
        return False

    def take_over(self) -> None:
        self._read(np.inf)
        self._steer()
        self._waiting = False
        self.mind = self._composing.take_over(self.mind, self.clock)

    def block(self, size: int, audible: float) -> Notes:
        pause = self._session.record.controls.pause
        if self._waiting and pause and not self._keyboard.is_held and audible > self._keyboard.latest + pause:
            self.take_over()
        self._read(audible - LONGEST_HOLD)
        self._steer()
        self.clock += size
        notes, self.mind = self._composing.until(self.mind, self.clock)
        return notes

    def finish(self) -> Mind:
        """The resting composer, for a clock that starts now."""
        self._read(np.inf)
        return self.mind._replace(upcoming=None).earlier(self.clock)

    def _rest(self) -> bool:
        was_playing, self.mind = self.mind.upcoming is not None, self.mind._replace(upcoming=None)
        return was_playing

    def _steer(self) -> None:
        if self._session.moved:
            self.mind = self._composing.steer(self.mind, self._session.steering(self.mind, self._moved_at), self.clock)

    def _read(self, before: float) -> None:
        if len(notes := self._keyboard.take(before)):
            notes["onset"] = notes["onset"].clip(0, self.clock / RATE)
            self.mind = self._composing.read(self.mind, notes, self.clock).mind
