"""A worker process: it loads one lane's engine, keeps it warm, and runs the jobs that come down its pipe."""

import os
import pkgutil
import signal
import statistics
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Done, Error, Progress
from nexttake.bridge.settings import Settings
from nexttake.daemon.service.work import Runner, Stamped, Work

POLL_INTERVAL, PROGRESS_INTERVAL = 0.005, 0.1  # seconds
# By default OpenMP threads spin for milliseconds at each barrier. Beside a DAW that keeps a core busy, a job then
# takes ten times as long. One variable is for GNU's runtime, the other for LLVM's and Intel's.
SHORT_WAITS = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0"}
# A job never touches the network, and its progress is its own to report.
OFFLINE = dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"], "1")
QUIT = "quit"


class CancelJob(NamedTuple):
    id: str


class Device(NamedTuple):
    name: str


class Ready(NamedTuple):
    """The engine is loaded."""


class Unusable(NamedTuple):
    """The engine cannot be loaded."""

    error: NexttakeError


class Trace(NamedTuple):
    text: str


def cancelled() -> NexttakeError:
    return NexttakeError("The job was cancelled.", "cancelled")


class Reporter:
    """A job's `Report`. It is cheap enough to be called at every layer of a network."""

    def __init__(self, job_id: str, send: Callable[[object], None], check: Callable[[], None]) -> None:
        """`check` raises if the job is to stop."""
        self._id, self._send, self._check, self._stage = job_id, send, check, ""
        self._polled = self._sent = 0.0
        self._marks: deque[tuple[float, float]] = deque(maxlen=64)  # when the fraction rose in this stage, and to what

    def __call__(self, fraction: float, stage: str) -> None:
        now, changed = time.monotonic(), stage != self._stage
        if changed:
            self._marks.clear()
        if changed or fraction > self._marks[-1][1]:
            self._marks.append((now, fraction))
        if now > self._polled + POLL_INTERVAL:
            self._polled = now
            self._check()
        if changed or now > self._sent + PROGRESS_INTERVAL:
            self._sent, self._stage = now, stage
            self._send(Progress(id=self._id, fraction=fraction, stage=stage, left=self._left(fraction)))

    def _left(self, fraction: float) -> int | None:
        """By the median pace, which neither a stage's set-up nor a jump over cached work disturbs."""
        paces = [(later - then) / (more - less) for (then, less), (later, more) in pairwise(self._marks)]
        return round(statistics.median(paces) * (1 - fraction)) if len(paces) > 2 else None


def main(runner_name: str, settings: Settings, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the daemon says when to stop
    for name, value in (SHORT_WAITS | OFFLINE).items():
        os.environ.setdefault(name, value)
    with suppress(EOFError, ConnectionError, SystemExit):  # the daemon has gone, or is going
        runner = _load(runner_name, settings, pipe)
        if hasattr(runner, "serve"):  # it runs several jobs at once
            runner.serve(pipe)
        elif runner:
            _give_way()
            for order in orders(pipe):
                if isinstance(order, Work):  # otherwise a cancel that came too late
                    pipe.send(_run(runner, order, pipe))
    os._exit(0)  # unloading torch takes longer than all the rest of a shutdown


def orders(pipe: Connection) -> Iterator[Work | Stamped | CancelJob]:
    with suppress(EOFError, ConnectionError):
        while (order := pipe.recv()) != QUIT:
            yield order


def _give_way() -> None:
    """To playing sessions and to the DAW. Linux keeps a priority for each thread."""
    process = psutil.Process()
    for part in [psutil.Process(thread.id) for thread in process.threads()] if psutil.LINUX else [process]:
        with suppress(psutil.Error):
            part.nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))


def _load(runner_name: str, settings: Settings, pipe: Connection) -> Any:
    try:
        from nexttake.daemon.service.devices import chosen

        device = chosen(settings.device)
        pipe.send(Device(str(device)))
        runner = pkgutil.resolve_name(runner_name)(device, settings)
    except Exception as error:
        pipe.send(Unusable(explained(error, pipe.send)))
        return None
    pipe.send(Ready())
    return runner


def _run(runner: Runner, work: Work, pipe: Connection) -> Done | Error:
    def check() -> None:
        if pipe.poll():
            raise SystemExit if pipe.recv() == QUIT else cancelled()

    try:
        for take in runner.run(work, Reporter(work.request.id, pipe.send, check)):
            pipe.send(take)
    except (EOFError, ConnectionError):
        raise
    except Exception as error:
        return Error.of(work.request.id, explained(error, pipe.send))
    finally:
        work.destination.discard()
    return Done(id=work.request.id)


def explained(error: Exception, send: Callable[[object], None]) -> NexttakeError:
    if isinstance(error, NexttakeError):
        return error
    send(Trace(traceback.format_exc()))
    if isinstance(error, OSError) and error.strerror:
        where = f" at {error.filename}" if error.filename else ""
        return NexttakeError(f"{error.strerror}{where}; check the disk and the folder, then try again.", "failed")
    cause = f"{type(error).__name__}: {error}".splitlines()[0][:300]
    return NexttakeError(f"The engine failed ({cause}); please report this, with daemon.log.", "failed")
