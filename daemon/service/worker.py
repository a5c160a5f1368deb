"""A worker process: it loads one lane's engine, keeps it warm, and runs the jobs that come down its pipe."""

import os
import pkgutil
import signal
import time
import traceback
from multiprocessing.connection import Connection
from typing import NamedTuple

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Done, Error, Progress
from nexttake.bridge.settings import Settings
from nexttake.daemon.service.work import Runner, Work

PROGRESS_INTERVAL = 0.1  # seconds
# By default OpenMP threads spin for milliseconds at each barrier. Beside a DAW that keeps a core busy, a job then
# takes ten times as long. One variable is for GNU's runtime, the other for LLVM's and Intel's.
SHORT_WAITS = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0"}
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


def main(runner_name: str, settings: Settings, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the daemon says when to stop
    for name, value in SHORT_WAITS.items():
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
    reported = (0.0, "")

    def report(fraction: float, stage: str) -> None:
        nonlocal reported
        if pipe.poll():
            raise cancelled() if pipe.recv() == CANCEL else SystemExit
        if time.monotonic() > reported[0] + PROGRESS_INTERVAL or stage != reported[1]:
            reported = time.monotonic(), stage
            pipe.send(Progress(id=work.request.id, fraction=fraction, stage=stage))

    try:
        for take in runner.run(work, report):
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
