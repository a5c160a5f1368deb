"""The live lane's worker: hands each request to its session's thread, and never waits for one."""

import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

import torch
from filelock import Timeout

from nexttake.bridge.protocol import OfSession
from nexttake.bridge.settings import Settings
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.sessions.actor import Actor
from nexttake.daemon.sessions.shared import Shared
from nexttake.daemon.sessions.store import Store, identity
from nexttake.daemon.sessions.turns import Turns
from nexttake.daemon.workers.messages import CancelJob, Release
from nexttake.daemon.workers.work import Work
from nexttake.daemon.workers.worker import live_lock, orders


class Sessions:
    def __init__(self, device: torch.device, settings: Settings, store: Store | None = None) -> None:
        sys.setswitchinterval(0.0005)  # a player must not wait the usual 5 ms for each turn
        torch.set_num_threads(max(torch.get_num_threads() - 1, 1))
        self._engine, self._store = Engine.of(settings, device), store or Store(settings.sessions)
        self._lock = live_lock(settings)
        with suppress(Timeout):
            self._lock.acquire()

    def serve(self, pipe: Connection) -> None:
        sending, actors = threading.Lock(), dict[str, Actor]()

        def send(message: object) -> None:
            with sending, suppress(OSError):  # the daemon has gone, but a take must still be saved
                pipe.send(message)

        shared = Shared(self._engine, self._store, send, set(), threading.Event(), Turns(self._engine, send))
        for order in orders(pipe):
            if isinstance(order, CancelJob):
                shared.cancels.add(order.id)
            elif isinstance(order, Release):
                deliver = actors.pop(order.session).inbox.put if order.session in actors else send
                deliver(order)
            else:
                request = order.request if isinstance(order, Work) else order.gesture
                assert isinstance(request, OfSession)
                if (key := identity(request.session)) not in actors:
                    actors[key] = Actor(request.session, shared)
                    actors[key].start()
                actors[key].inbox.put(order)
        shared.quitting.set()
        for key, actor in actors.items():
            actor.inbox.put(Release(key))
        for thread in threading.enumerate():
            if isinstance(thread, Actor):
                thread.join()
