"""One worker's life, seen from the daemon, which never waits for it."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.workers.links import Link
from nexttake.daemon.workers.messages import Part, Quit


@dataclass(eq=False)
class Hand:
    place: str
    link: Link
    device: str = "starting"
    ready: bool = False
    leaving: bool = False  # it was told to
    fault: NexttakeError | None = None  # why it could not load
    hung: bool = False
    jobs: set[str] = field(default_factory=set)
    begun: set[str] = field(default_factory=set)  # the jobs that could be to blame for its death
    part: Part | None = None
    is_called_off: bool = False  # its part's job has ended
    silent: float = 0  # seconds since it last spoke or changed its state, less any in which the machine slept
    gone: asyncio.Event = field(default_factory=asyncio.Event)
    orders: queue.SimpleQueue[object] = field(default_factory=queue.SimpleQueue)

    @property
    def is_idle(self) -> bool:
        return self.ready and not self.jobs and not self.part

    def connect(self, on_message: Callable[["Hand", Any], None], on_end: Callable[["Hand", str], None]) -> None:
        """With threads, since an event loop on Windows cannot wait on a pipe, and a hung worker's pipe fills up."""
        loop = asyncio.get_running_loop()

        def listen() -> None:
            with suppress(EOFError, OSError):
                while True:
                    loop.call_soon_threadsafe(on_message, self, self.link.recv())
            self.orders.put(None)
            loop.call_soon_threadsafe(on_end, self, self.link.close())

        def feed() -> None:
            try:
                while (order := self.orders.get()) is not None:
                    self.link.send(order)
            except (EOFError, OSError, NexttakeError):  # a worker that misses an order cannot go on
                self.link.kill()

        for target in (listen, feed):
            threading.Thread(target=target, daemon=True).start()

    def post(self, order: object) -> None:
        if self.is_idle:
            self.silent = 0
        self.orders.put(order)

    def dismiss(self) -> None:
        if self.ready:
            self.orders.put(Quit())
        elif not self.leaving:
            self.link.kill()
        self.ready, self.leaving, self.silent = False, True, 0
