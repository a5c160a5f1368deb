"""Inside a worker: it loads one lane's engine, keeps it warm, and does what comes down its pipe."""

import gc
import multiprocessing
import os
import pkgutil
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil
from filelock import FileLock

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Done, Error
from nexttake.bridge.settings import Settings
from nexttake.daemon.crew import Progress
from nexttake.daemon.workers import messages
from nexttake.daemon.workers.messages import CancelJob, Offer, Part, Quit, Result
from nexttake.daemon.workers.reporting import PROGRESS_INTERVAL, Reporter, explained
from nexttake.daemon.workers.work import Work

RUNNERS = {
    "live": "nexttake.daemon.sessions.host:Sessions",
    "piano": "nexttake.daemon.workers.piano_jobs:PianoJobs",
    "edit": "nexttake.daemon.workers.edit_jobs:EditJobs",
}
GRACE = 3.0  # seconds that a worker gets to reach the end of its block, and to save what is playing
# By default OpenMP threads spin for milliseconds at each barrier. Beside a DAW that keeps a core busy, a job then
# takes ten times as long. One variable is for GNU's runtime, the other for LLVM's and Intel's.
SHORT_WAITS = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0"}
# A job never touches the network, and its progress is its own to report.
OFFLINE = dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"], "1")


def live_lock(settings: Settings) -> FileLock:
    """The live worker's. The next daemon waits for it, since a killed one's worker is still saving what it played."""
    return FileLock(settings.home / "live.lock", timeout=2 * GRACE)


def main(lane: str, number: int, settings: Settings, pipe: Connection) -> None:
    """As a process of the daemon's own."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the daemon says when to stop
    threading.Thread(target=_follow_daemon, daemon=True).start()
    serve(lane, number, settings, pipe)
    os._exit(0)  # unloading torch takes longer than all the rest of a shutdown


def _follow_daemon() -> None:
    """Even a worker that is loading, or stuck, ends soon after the daemon."""
    daemon = multiprocessing.parent_process()
    assert daemon
    daemon.join()
    time.sleep(GRACE)
    os._exit(0)


def serve(lane: str, number: int, settings: Settings, pipe: Connection, **parts: Any) -> None:
    """On the machine's device of that `number`. `parts` replace the runner's own."""
    for name, value in (SHORT_WAITS | OFFLINE).items():
        os.environ.setdefault(name, value)
    with suppress(EOFError, ConnectionError, SystemExit):  # the daemon has gone, or is going
        try:
            gc.disable()  # a fifth of the loading time goes to looking for garbage among torch's objects
            from nexttake.daemon.workers.devices import adopt, chosen

            devices = chosen(settings.device, lane)
            pipe.send(messages.Devices(str(devices[number]), len(devices), str(chosen(settings.device, "edit")[0])))
            runner = pkgutil.resolve_name(RUNNERS[lane])(adopt(devices[number]), settings, **parts)
        except Exception as error:
            pipe.send(messages.Unusable(explained(error, "", pipe.send)))
            return
        gc.freeze()
        gc.enable()
        pipe.send(messages.Ready())
        if hasattr(runner, "serve"):  # it runs several jobs at once
            runner.serve(pipe)
        else:
            _give_way()
            Shift(runner, pipe).run()


def orders(pipe: Connection) -> Iterator[Any]:
    with suppress(EOFError, ConnectionError):
        while not isinstance(order := pipe.recv(), Quit):
            yield order


def _give_way() -> None:
    """To playing sessions and to the DAW. Linux keeps a priority for each thread."""
    process = psutil.Process()
    for number in [thread.id for thread in process.threads()] if psutil.LINUX else [process.pid]:
        with suppress(psutil.Error):
            psutil.Process(number).nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))


class Shift:
    """One job at a time, or one part of another worker's. It is its job's `Crew`."""

    def __init__(self, runner: Any, pipe: Connection) -> None:
        self._runner, self._pipe = runner, pipe
        self._job, self.size = "", 1
        self._inbox: deque[Part | Result] = deque()

    def run(self) -> None:
        for order in orders(self._pipe):  # anything else was meant for a job that has ended
            if isinstance(order, Work):
                self._job, self.size = order.request.id, order.hands
                began, ending = time.monotonic(), self._work(order)
                self._pipe.send(messages.Spent(self._job, time.monotonic() - began))
                self._pipe.send(ending)
            elif isinstance(order, Part):
                self._job, report = order.job, Reporter(order.job, self._pipe.send, self._check)
                self._pipe.send(self._help(order, report))
            self._inbox.clear()

    def map(self, parts: dict[str, bytes], progress: Progress) -> list[bytes]:
        self._pipe.send(Offer([Part(self._job, name, data) for name, data in parts.items()]))
        results: dict[str, bytes] = {}
        while len(results) < len(parts):
            self._check(0 if self._inbox else PROGRESS_INTERVAL)
            match self._inbox.popleft() if self._inbox else None:
                case Part(job, name, data):
                    made = self._runner.part(data, lambda done: progress((len(results) + done) / len(parts)))
                    self._pipe.send(Result(job, name, made))
                case Result(_, name, made):
                    if isinstance(made, NexttakeError):
                        raise made
                    results[name] = made
            progress(len(results) / len(parts))
        return [results[name] for name in parts]

    def _check(self, wait: float = 0) -> None:
        while self._pipe.poll(wait):
            wait, order = 0, self._pipe.recv()
            if isinstance(order, Quit):
                raise SystemExit
            if isinstance(order, CancelJob) and order.id == self._job:
                raise messages.cancelled()
            if isinstance(order, Part | Result) and order.job == self._job:
                self._inbox.append(order)

    def _work(self, work: Work) -> Done | Error:
        try:
            for take in self._runner.run(work, Reporter(self._job, self._pipe.send, self._check), self):
                self._pipe.send(take)
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            return Error.of(self._job, explained(error, self._job, self._pipe.send))
        return Done(id=self._job)

    def _help(self, part: Part, report: Reporter) -> Result:
        try:
            return Result(part.job, part.name, self._runner.part(part.data, lambda done: report(done, "helping")))
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            return Result(part.job, part.name, explained(error, part.job, self._pipe.send))
