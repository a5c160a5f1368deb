"""A worker process: it loads one lane's engine, keeps it warm, and runs the jobs that come down its pipe."""

import os
import pkgutil
import signal
import statistics
import time
import traceback
from collections import deque
from itertools import pairwise
from multiprocessing.connection import Connection
from typing import NamedTuple

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Done, Error, Progress
from nexttake.bridge.settings import Settings
from nexttake.daemon.service.work import Runner, Work

POLL_INTERVAL, PROGRESS_INTERVAL = 0.005, 0.1  # seconds
# By default OpenMP threads spin for milliseconds at each barrier. Beside a DAW that keeps a core busy, a job then
# takes ten times as long. One variable is for GNU's runtime, the other for LLVM's and Intel's.
SHORT_WAITS = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0"}
# A job never touches the network, and its progress is its own to report.
OFFLINE = dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"], "1")
CANCEL, QUIT = "cancel", "quit"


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

    def __init__(self, job_id: str, pipe: Connection) -> None:
        self._id, self._pipe, self._stage = job_id, pipe, ""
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
            if self._pipe.poll():
                raise cancelled() if self._pipe.recv() == CANCEL else SystemExit
        if changed or now > self._sent + PROGRESS_INTERVAL:
            self._sent, self._stage = now, stage
            self._pipe.send(Progress(id=self._id, fraction=fraction, stage=stage, left=self._left(fraction)))

    def _left(self, fraction: float) -> int | None:
        """By the median pace, which neither a stage's set-up nor a jump over cached work disturbs."""
        paces = [(later - then) / (more - less) for (then, less), (later, more) in pairwise(self._marks)]
        return round(statistics.median(paces) * (1 - fraction)) if len(paces) > 2 else None


def main(runner_name: str, settings: Settings, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the daemon says when to stop
    for name, value in (SHORT_WAITS | OFFLINE).items():
        os.environ.setdefault(name, value)
    try:
        runner = _load(runner_name, settings, pipe)
        while runner and (order := pipe.recv()) != QUIT:
            if isinstance(order, Work):  # otherwise a cancel that came too late
                pipe.send(_run(runner, order, pipe))
    except (EOFError, ConnectionError, SystemExit):
        pass  # the daemon has gone, or is going
    os._exit(0)  # unloading torch takes longer than all the rest of a shutdown


def _load(runner_name: str, settings: Settings, pipe: Connection) -> Runner | None:
    try:
        from nexttake.daemon.service.devices import chosen

        device = chosen(settings.device)
        pipe.send(Device(str(device)))
        runner: Runner = pkgutil.resolve_name(runner_name)(device, settings)
    except Exception as error:
        pipe.send(Unusable(_explained(error, pipe)))
        return None
    pipe.send(Ready())
    return runner


def _run(runner: Runner, work: Work, pipe: Connection) -> Done | Error:
    try:
        for take in runner.run(work, Reporter(work.request.id, pipe)):
            pipe.send(take)
    except (EOFError, ConnectionError):
        raise
    except Exception as error:
        return Error.of(work.request.id, _explained(error, pipe))
    finally:
        work.destination.discard()
    return Done(id=work.request.id)


def _explained(error: Exception, pipe: Connection) -> NexttakeError:
    if isinstance(error, NexttakeError):
        return error
    pipe.send(Trace(traceback.format_exc()))
    if isinstance(error, OSError) and error.strerror:
        where = f" at {error.filename}" if error.filename else ""
        return NexttakeError(f"{error.strerror}{where}; check the disk and the folder, then try again.", "failed")
    cause = f"{type(error).__name__}: {error}".splitlines()[0][:300]
    return NexttakeError(f"The engine failed ({cause}); please report this, with daemon.log.", "failed")
