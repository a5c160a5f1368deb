"""How a worker tells of a job's progress and of its failure."""

import statistics
import time
import traceback
from collections import deque
from collections.abc import Callable
from itertools import pairwise

from nexttake.bridge.errors import NexttakeError, from_os
from nexttake.bridge.protocol import Progress
from nexttake.daemon.workers.messages import Trace

POLL_INTERVAL, PROGRESS_INTERVAL = 0.005, 0.1  # seconds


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


def explained(error: Exception, job_id: str, send: Callable[[object], None]) -> NexttakeError:
    if isinstance(error, NexttakeError):
        return error
    send(Trace(job_id, traceback.format_exc()))
    if isinstance(error, OSError) and error.strerror:
        return from_os(error)
    if isinstance(error, MemoryError):
        return NexttakeError("The worker ran out of memory; close other programs, or choose less audio.", "failed")
    cause = f"{type(error).__name__}: {error}".splitlines()[0][:300]
    return NexttakeError(f"The engine failed ({cause}); please report this, with daemon.log.", "failed")
