"""A session playing through the loudspeaker, and recording what it plays."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from nexttake.bridge.protocol import Control, Gesture, Note, Progress, TakeOver
from nexttake.daemon.audio.arrays import Floats, excerpt
from nexttake.daemon.audio.notes import NoteLog, Notes
from nexttake.daemon.audio.recorder import Recorder
from nexttake.daemon.audio.resample import Resampler, resample
from nexttake.daemon.audio.speaker import Speaker
from nexttake.daemon.pco_mamba.live import BLOCK, DELAY, Instrument, Strings
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.sessions.duet import Duet
from nexttake.daemon.sessions.ports import Ports
from nexttake.daemon.sessions.session import Session

AHEAD = 0.055  # seconds: with less in the buffer, another block is made


class Player:
    def __init__(self, session: Session, helper: ThreadPoolExecutor, heavy: Callable[..., Instrument]) -> None:
        """`heavy` runs a function when no other long work is being done."""
        self._session, self._helper, self._heavy = session, helper, heavy
        stream = session.stream()
        self.sound, (mind, ring, notes) = stream.sound, session.engine.drain(stream)
        self.duet, self._strings = Duet(session, mind), Strings(self._instrument())
        self._ring = resample(ring, self.sound.rate, RATE) if len(ring) else ring
        self.played = NoteLog(notes)
        self._unsent = notes
        self._to_take = Resampler.start(RATE, self.sound.rate, self.sound.channels)
        self._to_device: Resampler | None = None
        self._coming: Future[Instrument] | None = None
        self._outdated = False
        self._asked = self._decided = 0.0
        self._awaited = ""

    def act(self, gesture: Gesture, arrived: float, speaker: Speaker, ports: Ports) -> None:
        if self.duet.act(gesture, speaker.played / speaker.rate - (time.monotonic() - arrived)):
            self.release(ports)
        if isinstance(gesture, TakeOver | Control):
            self._asked, self._decided, self._awaited = arrived, time.monotonic(), gesture.name
            speaker.mark, speaker.mark_played = -1, 0.0
        if isinstance(gesture, Control) and gesture.control in ("piano", "room"):
            self._outdated = True
        if isinstance(gesture, Note):
            self._awaited = ""

    def release(self, ports: Ports) -> None:
        self.played.release(self._strings.position / RATE)
        self._strings.release()
        ports.release()

    def fill(self, speaker: Speaker, ports: Ports, recorder: Recorder) -> None:
        """Top the buffer up."""
        now = speaker.played / speaker.rate
        self._change_instrument()
        speaker.check()
        while speaker.buffered < AHEAD:
            start, notes = self._strings.position, self.duet.block(BLOCK, now)
            if self._awaited == Control.name or (self._awaited and len(notes)):
                first = notes["onset"][0] * RATE if self._awaited == TakeOver.name else start
                speaker.mark, self._awaited = round((first + DELAY) * speaker.rate / RATE), ""
            self.played.add(notes)
            ports.schedule(np.concatenate([self._unsent, notes]))
            self._unsent, audio = notes[:0], self._block(notes)
            resampler = self._to_device or Resampler.start(RATE, speaker.rate, audio.shape[1])
            out, self._to_device = resampler.feed(audio)
            speaker.write(out)
            if speaker.rate != self.sound.rate:
                out, self._to_take = self._to_take.feed(audio)
            recorder.write(out)
        speaker.is_flowing = True
        ports.send_until(now - DELAY / RATE)

    def progress(self, job: str, speaker: Speaker) -> Progress:
        return Progress(
            id=job,
            fraction=0,
            stage="playing" if self.duet.mind.upcoming else "listening",
            buffer=speaker.buffered,
            underruns=speaker.underruns,
            decided=self._decided - self._asked if self._asked else None,
            sounded=speaker.mark_played - self._asked if self._asked and speaker.mark_played else None,
        )

    def _block(self, notes: Notes) -> Floats:
        start = self._strings.position
        return np.asarray(self._strings.play(notes) + excerpt(self._ring, start, start + BLOCK), np.float32)

    def _instrument(self) -> Instrument:
        sound = self._session.sound()
        return Instrument.of(sound, self._session.engine.library.piano(sound.piano))

    def _change_instrument(self) -> None:
        """Loading a piano takes longer than the buffer lasts, so another thread does it."""
        if self._coming and self._coming.done():
            self._strings.instrument, self._coming = self._coming.result(), None
        if self._outdated and not self._coming:
            self._coming, self._outdated = self._helper.submit(self._heavy, self._instrument), False
