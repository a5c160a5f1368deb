"""A lane: one worker process, seen from the daemon. It starts when needed, and again after it dies."""

import asyncio
import logging
import multiprocessing
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Done, Error, Progress, Take
from nexttake.bridge.settings import Settings
from nexttake.daemon.service import worker
from nexttake.daemon.service.work import Told, Work

GRACE = 5.0  # seconds that a busy worker gets to reach the end of its block
log = logging.getLogger(__name__)


class Lane:
    """`on_reply` gets the running job's replies. `on_change` follows all news, with the reason if loading failed."""

    def __init__(
        self,
        runner: str,
        settings: Settings,
        on_reply: Callable[[Progress | Take | Done | Error | Told], None],
        on_change: Callable[[NexttakeError | None], None],
    ) -> None:
        self._runner, self._settings, self._on_reply, self._on_change = runner, settings, on_reply, on_change
        self._worker: tuple[BaseProcess, Connection] | None = None
        self._gone = asyncio.Event()
        self._fault: NexttakeError | None = None
        self._stopping = False
        self.ready = False
        self.device: str | None = None
        self.running: dict[str, Work] = {}
        self._backlog: deque[object] = deque()  # what was posted before the worker was ready

    def start(self) -> None:
        if self._worker or self._stopping:
            return
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=worker.main, args=(self._runner, self._settings, theirs), daemon=True)
        process.start()
        theirs.close()
        self._worker, self._fault = (process, ours), None
        self._gone.clear()
        threading.Thread(target=self._relay, args=(process, ours, asyncio.get_running_loop()), daemon=True).start()

    def run(self, work: Work) -> None:
        self.running[work.request.id] = work
        self.post(work)

    def post(self, order: object) -> None:
        self.start()
        self._backlog.append(order)
        self._flush()

    def _flush(self) -> None:
        while self.ready and self._backlog:
            self._send(self._backlog.popleft())

    async def stop(self) -> None:
        """A running job is left unfinished, to go on after a restart."""
        self._stopping, was_ready, self.ready = True, self.ready, False
        if was_ready:
            self._send(worker.QUIT)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._gone.wait(), GRACE)
        if self._worker:
            self._worker[0].kill()
            await self._gone.wait()

    def _send(self, order: object) -> None:
        if self._worker:
            with suppress(OSError):  # the worker has died, and `_ended` is about to say so
                self._worker[1].send(order)

    def _relay(self, process: BaseProcess, pipe: Connection, loop: asyncio.AbstractEventLoop) -> None:
        """In a thread, since an event loop on Windows cannot wait on a pipe."""
        with suppress(EOFError, OSError):
            while True:
                loop.call_soon_threadsafe(self._received, pipe.recv())
        process.join()
        loop.call_soon_threadsafe(self._ended, process, pipe)

    def _received(self, message: object) -> None:
        match message:
            case Progress() | Take() | Told():
                self._on_reply(message)
            case Done() | Error():
                del self.running[message.id]
                self._on_reply(message)
            case worker.Device():
                self.device = message.name
            case worker.Ready():
                self.ready = not self._stopping
                self._flush()
            case worker.Unusable():
                self._fault = message.error
            case worker.Trace():
                log.error("%s", message.text)
        self._on_change(None)

    def _ended(self, process: BaseProcess, pipe: Connection) -> None:
        pipe.close()
        running, loaded = self.running.values(), self.ready
        self._worker, self.running, self.ready = None, {}, False
        self._backlog.clear()
        self.device = self.device or "none"
        self._gone.set()
        for work in running:
            work.destination.discard()
        if self._stopping:
            return
        died = f"The worker died (exit code {process.exitcode}), perhaps for lack of memory; try again."
        fault = self._fault or NexttakeError(died, "failed")
        log.error("%s", fault.message)
        for work in running:
            self._on_reply(Error.of(work.request.id, fault))
        self._on_change(None if loaded else fault)
