"""What all the sessions' threads have in common."""

import queue
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from nexttake.bridge.protocol import Error
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.sessions.store import Store
from nexttake.daemon.sessions.turns import Turns
from nexttake.daemon.workers.messages import Release, Stamped, Told
from nexttake.daemon.workers.reporting import explained
from nexttake.daemon.workers.work import Work

Inbox = queue.SimpleQueue[Work | Stamped | Release]
Result = TypeVar("Result")


class Shared(NamedTuple):
    engine: Engine
    store: Store
    send: Callable[[object], None]
    cancels: set[str]
    quitting: threading.Event
    working: Turns

    def guarded(self, action: Callable[..., None], asker: str | Stamped) -> None:
        """A failure is told to the job with that id, or to the gesture's sender."""
        try:
            action()
        except Exception as fault:
            error = explained(fault, asker if isinstance(asker, str) else "", self.send)
            if isinstance(asker, Stamped):
                self.send(Told(Error.of("", error), sender=asker.sender))
            elif asker:
                self.send(Error.of(asker, error))

    def heavy(self, work: Callable[[], Result]) -> Result:
        with self.working:
            return work()
