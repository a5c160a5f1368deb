"""A thread for each open session, which takes that session's requests in the order in which they were sent."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from nexttake.bridge import protocol
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Done, Error, Gesture, Play, SessionJob
from nexttake.daemon.audio import wav
from nexttake.daemon.audio.speaker import open_speaker
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.service.piano_takes import draft_midi
from nexttake.daemon.service.work import Stamped, Told, Work
from nexttake.daemon.service.worker import Reporter, cancelled, explained
from nexttake.daemon.sessions.player import Player
from nexttake.daemon.sessions.ports import Ports
from nexttake.daemon.sessions.session import Session
from nexttake.daemon.sessions.store import Store

POLL, REPORTING, FADING, IDLE = 0.004, 0.2, 1.0, 0.5  # seconds
Result = TypeVar("Result")


class Shared(NamedTuple):
    engine: Engine
    store: Store
    send: Callable[[object], None]
    cancels: set[str]
    quitting: threading.Event
    working: threading.Lock  # long work is done by one session at a time, which leaves the players their share


class Actor(threading.Thread):
    def __init__(self, name: str, shared: Shared) -> None:
        super().__init__(daemon=True)
        self._session_name, self._shared = name, shared
        self.inbox: queue.SimpleQueue[Work | Stamped | None] = queue.SimpleQueue()
        self._session: Session | None = None
        self._unsaved = False

    def run(self) -> None:
        while True:
            try:
                order = self.inbox.get(timeout=IDLE if self._unsaved else None)
            except queue.Empty:
                self._guarded(self._save, "")
                continue
            if order is None:
                self._guarded(self._close, "")
                return
            if isinstance(order, Stamped):
                self._guarded(partial(self._gesture, order), order)
            elif not self._shared.quitting.is_set():  # otherwise it stays in the journal
                with suppress(SystemExit):
                    self._guarded(partial(self._job, order), order.request.id)
                order.destination.discard()

    def _guarded(self, action: Callable[..., None], asker: str | Stamped) -> None:
        try:
            action()
        except Exception as fault:
            error = explained(fault, self._shared.send)
            if isinstance(asker, Stamped):
                self._shared.send(Told(Error.of("", error), sender=asker.sender))
            elif asker:
                self._shared.send(Error.of(asker, error))

    def _heavy(self, work: Callable[[], Result]) -> Result:
        with self._shared.working:
            return work()

    def _open(self) -> Session:
        """A session that was deleted from the command line is new again."""
        store, name = self._shared.store, self._session_name
        if self._session is None or (self._session.record.steps and not store.find(name)):
            self._session = Session(self._shared.engine, store, name)
        return self._session

    def _save(self) -> None:
        self._unsaved = False
        if self._session:
            self._shared.store.save(self._open().record)

    def _close(self) -> None:
        if self._session:
            self._heavy(self._open().hear_keyboard)
        if self._unsaved:
            self._save()
        self._session = None

    def _gesture(self, stamped: Stamped) -> None:
        gesture, session = stamped.gesture, self._session or self._open()
        match gesture:
            case protocol.Note():
                session.keyboard.key(stamped.arrived - gesture.age, gesture.key, gesture.velocity)
            case protocol.Pedal():
                session.keyboard.pedal(stamped.arrived - gesture.age, gesture.value)
            case protocol.Control():
                session.control(gesture)
                self._unsaved = True
            case protocol.Close():
                self._close()

    def _job(self, work: Work) -> None:
        request, shared, session = work.request, self._shared, self._open()
        assert isinstance(request, SessionJob)

        def check() -> None:
            if request.id in shared.cancels:
                raise cancelled()
            if shared.quitting.is_set():
                raise SystemExit

        report, before = Reporter(request.id, shared.send, check), session.record.model_copy()
        try:
            with shared.working:
                check()
                session.hear_keyboard()
                before = session.record.model_copy()
                self._step(session, work, request, report)
        except BaseException:
            if session.record.steps != before.steps or session.record.seed != before.seed:
                session.record = before
                session.truncate(len(before.steps))
            raise
        if isinstance(request, Play):
            self._play(session, work, request)
        shared.send(Done(id=request.id))

    def _step(self, session: Session, work: Work, request: SessionJob, report: Reporter) -> None:
        store, steps = self._shared.store, session.record.steps
        redone = bool(steps) and steps[-1].job == request.id  # it was saved, but the daemon died before saying so
        if redone and work.first_take:
            return
        if redone:
            session.truncate(len(steps) - 1)
        if not isinstance(request, protocol.Fork):
            session.reseed(request.seed)
        match request:
            case protocol.Listen():
                session.listen(request, report)
            case protocol.Next():
                if request.again and not redone:
                    session.rewind(1)
                self._shared.send(session.next(work, request, report))
            case protocol.Rewind():
                session.rewind(request.stretches)
                store.save(session.record)
            case protocol.Fork():
                if not steps:
                    store.open(request.session)
                store.fork(session.record, request.new_name, request.seed)
        if len(session.record.steps) <= len(steps) and not isinstance(request, protocol.Fork | Play):
            store.sweep()

    def _play(self, session: Session, work: Work, request: Play) -> None:
        send, frames, fault = self._shared.send, 0, None
        with ExitStack() as stack:
            player = self._heavy(lambda: Player(session, stack.enter_context(ThreadPoolExecutor(1)), self._heavy))
            ports = Ports(
                stack,
                request,
                lambda gesture: self.inbox.put(Stamped(gesture, time.monotonic(), None)),
                lambda played: send(Told(played, job=request.id)),
            )
            if request.wait:
                player.duet.act(protocol.Rest(), 0)
            elif not player.duet.mind.upcoming:
                player.duet.take_over()
            speaker, sound = stack.enter_context(open_speaker(request.output)), player.sound

            def header() -> bytes:
                timeline = round(session.record.end * sound.rate)
                return wav.header(frames, sound.channels, sound.rate, timeline, work.record(session.record.seed))

            with work.destination.writing(work.destination.suffix) as file:
                file.write(header())
                ends, reported = np.inf, 0.0
                try:
                    while player.duet.clock < ends:
                        frames += player.fill(speaker, ports, file)
                        if time.monotonic() > reported + REPORTING:
                            reported = time.monotonic()
                            send(player.progress(request.id, speaker))
                        if ends < np.inf:
                            time.sleep(POLL)
                        elif self._attend(request, partial(player.act, speaker=speaker, ports=ports)):
                            player.duet.act(protocol.Rest(), 0)
                            player.release(ports)
                            ends = player.duet.clock + FADING * RATE
                except NexttakeError as error:  # the device has gone, but the take is good
                    fault = error
                speaker.is_flowing = False
                file.seek(0)
                file.write(header())
        played, seconds = np.concatenate(player.played), frames / sound.rate
        draft, mind = draft_midi(work, player.duet.mind, played, seconds), player.duet.finish()
        notes = np.sort(np.concatenate([played, *player.duet.heard]), order="onset")
        send(draft.publish())
        session.commit("stretch", request.id, notes, seconds, session.engine.resume(sound, mind, session.silence()))
        if fault or request.id in self._shared.cancels:
            raise fault or cancelled()

    def _attend(self, request: Play, act: Callable[[Gesture, float], None]) -> bool:
        """Wait a moment for requests, and take all that have come. Returns whether playing is to end."""
        with suppress(queue.Empty):
            for count in range(64):  # a flood must not keep the buffer waiting
                order = self.inbox.get(not count, POLL)
                if order is None or (isinstance(order, Stamped) and isinstance(order.gesture, protocol.Close)):
                    self.inbox.put(order)
                    return True
                if isinstance(order, Work):
                    busy = NexttakeError(f"The session {request.session!r} is playing; stop it first.", "busy")
                    self._shared.send(Error.of(order.request.id, busy))
                elif isinstance(order.gesture, protocol.StopPlaying):
                    return True
                else:
                    self._guarded(partial(act, order.gesture, order.arrived), order)
        return request.id in self._shared.cancels
