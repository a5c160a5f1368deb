"""One open session: the engine's state, and the steps that move it on. Every step is saved as it ends."""

import secrets
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Control, Listen, Next, Take
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.arrays import Floats, Frames
from nexttake.daemon.audio.notes import Notes, ended_by, shifted
from nexttake.daemon.audio.region import open_region
from nexttake.daemon.audio.resample import Converted
from nexttake.daemon.pco_mamba import sound
from nexttake.daemon.pco_mamba.composing import Mind
from nexttake.daemon.pco_mamba.engine import Engine, Prompt, Stream
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.pco_mamba.shelf import DEFAULT_PIANO
from nexttake.daemon.pco_mamba.steering import Steering
from nexttake.daemon.sessions import snapshot
from nexttake.daemon.sessions.store import Kind, Record, Store
from nexttake.daemon.sessions.unheard import Unheard
from nexttake.daemon.workers.piano_steering import steering_of
from nexttake.daemon.workers.piano_takes import Advancer, draft_takes
from nexttake.daemon.workers.sources import check_unchanged
from nexttake.daemon.workers.work import FRESH_SEEDS, Report, Work

REPLAYED = 4000  # notes, which is more than the composer remembers


class Session:
    def __init__(self, engine: Engine, store: Store, name: str) -> None:
        self.engine, self._store = engine, store
        self.record = store.find(name) or Record(name=name, seed=secrets.randbelow(FRESH_SEEDS))
        self.unheard = Unheard(store.keys(self.record.unheard) if self.record.unheard else b"")
        self.moved: set[str] = set()  # controls that the stream has not been told of
        self._heard: sound.Sound | None = None  # before the piano and room controls
        self._recorded = False
        self._stream: Stream | None = None

    def control(self, control: Control) -> None:
        controls = control.applied(self.record.controls)
        self.engine.library.check(controls.piano if control.control == "piano" else None)
        self.engine.composing.authors.check(controls.composer if control.control == "composer" else None)
        self.record.controls = controls
        self.moved.add(control.control)

    def reseed(self, seed: int | None) -> None:
        self.record.seed = self.record.seed if seed is None else seed

    def steering(self, mind: Mind, now: int) -> Steering:
        """The controls as they stand. A downbeat or an ending counts from when it was set."""
        new, moved, self.moved = steering_of(self.record.controls, now), self.moved, set()
        self.record.controls = self.record.controls.model_copy(update={"ending": None})
        placed = "downbeat" in moved or not mind.steering.bpm
        return new._replace(
            downbeat=new.downbeat if placed and new.bpm else mind.steering.downbeat,
            ending=new.ending if "ending" in moved else mind.steering.ending,
        )

    def sound(self) -> sound.Sound:
        controls = self.record.controls
        heard = self._heard or sound.of_midi(DEFAULT_PIANO, self.engine.library.piano(DEFAULT_PIANO))
        self._heard = heard
        return sound.in_room(heard._replace(piano=controls.piano or heard.piano), controls.room)

    def stream(self) -> Stream:
        """Opened if need be, and told of the controls and the seed."""
        stream, wanted = self._stream or self._opened(), self.sound()
        if wanted.piano != stream.sound.piano or not np.array_equal(wanted.response, stream.sound.response):
            mind, ring, notes = self.engine.drain(stream)
            stream = self.engine.resume(wanted, mind, ring)._replace(notes=notes)
        mind, steering = stream.mind, self.steering(stream.mind, stream.played)
        if (steering, self.record.seed) != (mind.steering, mind.seed):
            mind = self.engine.composing.steer(mind._replace(seed=self.record.seed), steering, stream.played)
        self._stream = stream._replace(mind=mind)
        return self._stream

    def listen(self, work: Work, request: Listen, report: Report) -> None:
        path, before = Path(request.path), self._resting()
        if midi.is_midi(path):
            notes, seconds = midi.read_region(path, request.start, request.end)
            check_unchanged(work.sources)
            self._read(notes, seconds, request.id)
            return
        with ExitStack() as stack:
            region = stack.enter_context(open_region(path, request.start, request.end, lambda: report(0, "listening")))
            check_unchanged(work.sources)
            audio: Frames = region
            rate, seconds = region.rate, region.shape[0] / region.rate
            if self._recorded:
                audio, rate = (
                    Converted(region, region.rate, self.sound().rate, self.sound().channels),
                    self.sound().rate,
                )
            piano = self.record.controls.piano
            prompt = self.engine.listen(audio, rate, before, piano, lambda done: report(done, "listening"))
        self._heard, self._recorded = prompt.sound, True
        self._begin(prompt, seconds, request.id)

    def hear_keyboard(self) -> None:
        """What was played into the session while it was not playing."""
        (notes, seconds), log = self.unheard.phrase(), self.record.unheard
        if len(notes):
            self._read(notes, seconds, "")
        self.unheard, self.record.unheard = self.unheard.after_hearing(), ""
        if log:
            self._store.drop_keys(log)

    def save(self) -> None:
        """What has changed since the last step: controls, and keys."""
        if rows := bytes(self.unheard.rows[self.unheard.saved :]):
            self.record.unheard = self.record.unheard or secrets.token_hex(12)
        self._store.save(self.record)
        if rows:
            self._store.add_keys(self.record.unheard, self.unheard.saved, rows)
            self.unheard.saved += len(rows)

    def next(self, work: Work, request: Next, report: Report, advancer: Advancer) -> Take:
        stream = self.stream()
        if not len(stream.mind.heard):
            raise NexttakeError(f"The session {request.session!r} has heard nothing; send it `listen` or notes first.")
        if not stream.mind.upcoming:
            stream = stream._replace(mind=self.engine.composing.take_over(stream.mind, stream.played))
        rate = stream.sound.rate
        ((take, notes, stream),) = draft_takes(
            advancer,
            {0: stream},
            request.seconds,
            round(self.record.end * rate),
            work,
            lambda done: report(done, "playing"),
        )
        self.commit("stretch", request.id, notes, round(request.seconds * rate) / rate, stream)
        return take

    def rewind(self, stretches: int) -> None:
        starts = [i for i, step in enumerate(self.record.steps) if step.kind == "stretch"]
        if stretches > len(starts):
            raise NexttakeError(f"The session has only {len(starts)} stretches; rewind by fewer.")
        self.truncate(starts[-stretches])

    def truncate(self, steps: int) -> None:
        """In memory, until the next save."""
        self.record.steps, self._stream = self.record.steps[:steps], None

    def commit(self, kind: Kind, job: str, notes: Notes, seconds: float, stream: Stream) -> None:
        """`notes` are timed from the step's start."""
        notes = notes.copy()
        unknown = np.isinf(notes["length"])
        notes["length"][unknown] = ended_by(notes[unknown], seconds)["length"]
        assert self._heard
        state = snapshot.encoded(self.engine, shifted(notes, self.record.end), self._heard, self._recorded, stream)
        record = self.record.extended(kind, job, seconds)
        self._store.save(record, state)
        self.record, self._stream = record, stream

    def silence(self) -> Floats:
        return np.zeros((0, self.sound().channels), np.float32)

    def _resting(self) -> Mind:
        stream = self.stream()
        return stream.mind.earlier(round(stream.position * RATE / stream.sound.rate))

    def _read(self, notes: Notes, seconds: float, job: str) -> None:
        self._begin(self.engine.read(notes, seconds, self._resting()), seconds, job)

    def _begin(self, prompt: Prompt, seconds: float, job: str) -> None:
        stream = self.engine.begin(prompt._replace(sound=self.sound()), self.record.seed)
        self.commit("heard", job, shifted(prompt.reading.notes, seconds), seconds, stream)

    def _opened(self) -> Stream:
        """From the last step's state. If that was lost or is of other weights, from the notes."""
        for step in reversed(self.record.steps):
            if (state := self._store.state(step)).metadata:
                self._heard, self._recorded, stream = snapshot.decoded(self.engine, state)
                if stream and step is self.record.steps[-1]:
                    return stream
                break
        mind = self.engine.composing.blank(Steering())
        if not len(notes := shifted(self._store.notes(self.record)[-REPLAYED:], -self.record.end)):
            return self.engine.resume(self.sound(), mind, self.silence())
        return self.engine.begin(Prompt(self.engine.composing.read(mind, notes), self.sound(), None), self.record.seed)
