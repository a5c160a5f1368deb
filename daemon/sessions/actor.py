"""A thread for each open session, which takes that session's requests in the order in which they were sent."""

import queue
import threading
import time
from contextlib import suppress
from functools import partial

from nexttake.bridge import protocol
from nexttake.bridge.protocol import Done, Play, SessionJob
from nexttake.daemon.sessions.performance import Performance
from nexttake.daemon.sessions.session import Session
from nexttake.daemon.sessions.shared import Inbox, Shared
from nexttake.daemon.workers.messages import Release, Spent, Stamped, cancelled
from nexttake.daemon.workers.reporting import Reporter
from nexttake.daemon.workers.work import Work

SAVING = 0.5  # seconds after which a control or a key is on the disk


class Actor(threading.Thread):
    def __init__(self, name: str, shared: Shared) -> None:
        super().__init__(daemon=True)
        self._session_name, self._shared = name, shared
        self.inbox: Inbox = queue.SimpleQueue()
        self._session: Session | None = None
        self._save_at: float | None = None

    def run(self) -> None:
        while True:
            if self._save_at and time.monotonic() >= self._save_at:
                self._shared.guarded(self._save, "")
            try:
                order = self.inbox.get(timeout=self._save_at and max(self._save_at - time.monotonic(), 0))
            except queue.Empty:
                continue
            if isinstance(order, Release):
                self._shared.guarded(self._close, "")
                self._shared.send(order)
                return
            if isinstance(order, Stamped):
                self._shared.guarded(partial(self._gesture, order), order)
            elif not self._shared.quitting.is_set():  # otherwise it stays in the journal
                with suppress(SystemExit):
                    self._shared.guarded(partial(self._job, order), order.request.id)
                self._shared.cancels.discard(order.request.id)

    def _open(self) -> Session:
        """A session that was deleted from the command line is new again."""
        store, name = self._shared.store, self._session_name
        was_saved = self._session and (self._session.record.steps or self._session.unheard.saved)
        if self._session is None or (was_saved and not store.find(name)):
            self._session = Session(self._shared.engine, store, name)
        return self._session

    def _save(self) -> None:
        if self._save_at:
            self._save_at = None
            self._open().save()

    def _close(self) -> None:
        if self._session and not self._shared.quitting.is_set():  # or the last step could be in doubt
            self._shared.heavy(self._open().hear_keyboard)
        self._save()

    def _gesture(self, stamped: Stamped) -> None:
        gesture = stamped.gesture
        if not isinstance(gesture, protocol.Note | protocol.Pedal | protocol.Control):
            return
        session = self._session if self._session and self._save_at else self._open()
        if isinstance(gesture, protocol.Control):
            session.control(gesture)
        else:
            if session.unheard.is_inherited:
                self._shared.heavy(session.hear_keyboard)
            session.unheard.add(gesture, stamped.arrived)
        self._save_at = self._save_at or time.monotonic() + SAVING

    def _job(self, work: Work) -> None:
        request, shared, began, session = work.request, self._shared, time.monotonic(), self._open()
        assert isinstance(request, SessionJob)

        def check() -> None:
            if request.id in shared.cancels:
                raise cancelled()
            if shared.quitting.is_set():
                raise SystemExit

        with shared.working:
            check()
            if not session.record.ends_with(request.id):  # or the keys came after this job's first attempt
                session.hear_keyboard()
            self._save()  # a second attempt at the job must find the same controls
            before = session.record.model_copy()
            try:
                self._step(session, work, request, Reporter(request.id, shared.send, check))
            except BaseException:
                if session.record.steps != before.steps or session.record.seed != before.seed:
                    session.record = before
                    session.truncate(len(before.steps))
                raise
        if isinstance(request, Play):
            Performance(shared, self.inbox, session, work, request).run()
        shared.send(Spent(request.id, time.monotonic() - began))
        shared.send(Done(id=request.id))

    def _step(self, session: Session, work: Work, request: SessionJob, report: Reporter) -> None:
        store, steps = self._shared.store, session.record.steps
        redone = session.record.ends_with(request.id)  # it was saved, but the daemon died before saying so
        if redone and work.first_take:
            return
        if redone:
            session.truncate(len(steps) - 1)
        if not isinstance(request, protocol.Fork):
            session.reseed(request.seed)
        match request:
            case protocol.Listen():
                session.listen(work, request, report)
            case protocol.Next():
                if request.again and not redone:
                    session.rewind(1)
                self._shared.send(session.next(work, request, report, self._shared.working))
            case protocol.Rewind() if session.record.rewound != request.id:  # likewise, it must not count twice
                session.rewind(request.stretches)
                session.record.rewound = request.id
                store.save(session.record)
            case protocol.Fork():
                if not steps:
                    store.open(request.session)
                store.fork(session.record, request.new_name, request.seed, request.id)
        if len(session.record.steps) <= len(steps) and not isinstance(request, protocol.Fork | Play):
            store.sweep()
