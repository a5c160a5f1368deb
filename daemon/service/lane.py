"""A lane: one worker process, seen from the daemon. It starts when needed, and again after it dies."""

import asyncio
import logging
import multiprocessing
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Done, Error, Progress, Take
from nexttake.bridge.settings import Settings
from nexttake.daemon.service import worker
from nexttake.daemon.service.work import Work

GRACE = 3.0  # seconds that a busy worker gets to reach the end of its block
log = logging.getLogger(__name__)


class Lane:
    """`on_reply` gets the running job's replies. `on_change` follows all news, with the reason if loading failed."""

    def __init__(
        self,
        runner: str,
        settings: Settings,
        on_reply: Callable[[Progress | Take | Done | Error], None],
        on_change: Callable[[NexttakeError | None], None],
    ) -> None:
        self._runner, self._settings, self._on_reply, self._on_change = runner, settings, on_reply, on_change
        self._worker: tuple[BaseProcess, Connection] | None = None
        self._gone = asyncio.Event()
        self._fault: NexttakeError | None = None
        self._stopping = False
        self.ready = False
        self.device: str | None = None
        self.work: Work | None = None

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
        self.work = work
        self._send(work)

    def cancel(self) -> None:
        self._send(worker.CANCEL)

    async def stop(self) -> None:
        """A running job is left unfinished, to go on after a restart."""
        self._stopping, self.ready = True, False
        if self.work:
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
            case Progress() | Take():
                self._on_reply(message)
            case Done() | Error():
                self.work = None
                self._on_reply(message)
            case worker.Device():
                self.device = message.name
            case worker.Ready():
                self.ready = not self._stopping
            case worker.Unusable():
                self._fault = message.error
            case worker.Trace():
                log.error("%s", message.text)
        self._on_change(None)

    def _ended(self, process: BaseProcess, pipe: Connection) -> None:
        pipe.close()
        work, loaded = self.work, self.ready
        self._worker, self.work, self.ready = None, None, False
        self.device = self.device or "none"
        self._gone.set()
        if work:
            work.destination.discard()
        if self._stopping:
            return
        died = f"The worker died (exit code {process.exitcode}), perhaps for lack of memory; try again."
        fault = self._fault or NexttakeError(died, "failed")
        log.error("%s", fault.message)
        if work:
            self._on_reply(Error.of(work.request.id, fault))
        self._on_change(None if loaded else fault)
