"""The live lane: hands each request to its session's thread, and never waits for one."""

import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

import torch

from nexttake.bridge.protocol import OfSession
from nexttake.bridge.settings import Settings
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.service.work import Work
from nexttake.daemon.service.worker import CancelJob, orders
from nexttake.daemon.sessions.actor import Actor
from nexttake.daemon.sessions.shared import Shared
from nexttake.daemon.sessions.store import Store, identity


class Sessions:
    """They stay on the CPU, whatever the device: their blocks are small, and their saved state opens anywhere."""

    def __init__(self, device: torch.device, settings: Settings) -> None:
        sys.setswitchinterval(0.0005)  # a player must not wait the usual 5 ms for each turn
        torch.set_num_threads(max(torch.get_num_threads() - 1, 1))
        self._engine = Engine(torch.device("cpu"), settings.cache / "pianos", settings.pianos)
        self._store = Store(settings.sessions)

    def serve(self, pipe: Connection) -> None:
        sending, actors = threading.Lock(), dict[str, Actor]()

        def send(message: object) -> None:
            with sending, suppress(OSError):  # the daemon has gone, but a take must still be saved
                pipe.send(message)

        shared = Shared(self._engine, self._store, send, set(), threading.Event(), threading.Lock())
        for order in orders(pipe):
            if isinstance(order, CancelJob):
                shared.cancels.add(order.id)
                continue
            request = order.request if isinstance(order, Work) else order.gesture
            assert isinstance(request, OfSession)
            if (key := identity(request.session)) not in actors:
                actors[key] = Actor(request.session, shared)
                actors[key].start()
            actors[key].inbox.put(order)
        shared.quitting.set()
        for actor in actors.values():
            actor.inbox.put(None)
        for actor in actors.values():
            actor.join()
