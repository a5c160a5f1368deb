"""What the benchmarks share: a daemon of their own, clocks and gauges."""

import errno
import json
import secrets
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from nexttake.bridge import osc
from nexttake.bridge.client import Client
from nexttake.bridge.protocol import Job
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.audio.region import open_region

PORTS = range(20000, 32768)  # below those that a system lends to any socket that asks for none


@contextmanager
def reserved_port() -> Iterator[int]:
    """A free UDP port. Holding the TCP port of the same number keeps every other rig off it."""
    while True:
        port = secrets.choice(PORTS)
        with socket.socket() as claim:
            try:
                claim.bind((osc.HOST, port))
                with socket.socket(type=socket.SOCK_DGRAM) as probe:
                    probe.bind((osc.HOST, port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                continue
            yield port
            return


@contextmanager
def own_daemon(settings: Settings, **changes: Any) -> Iterator[Client]:
    """In a scratch home, so that the user's daemon and journal are left alone."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, reserved_port() as port:
        (home := Path(scratch, "home")).mkdir()
        client = Client(settings.model_copy(update={"home": home, "port": port} | changes))
        try:
            yield client
        finally:
            client.stop()


def workers_of(client: Client, lane: str) -> list[dict[str, Any]]:
    state = client.status(details=True)
    assert state
    return [worker for worker in json.loads(state.details or "")["workers"] if worker["lane"] == lane]


def worker_of(client: Client, lane: str = "piano") -> psutil.Process:
    return psutil.Process(workers_of(client, lane)[0]["pid"])


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def peak_of(gauge: Callable[[], int], action: Callable[[], object]) -> int:
    """Sampled every 2 ms while the action runs."""
    with ThreadPoolExecutor() as pool:
        running, peak = pool.submit(action), 0
        while not wait([running], 0.002).done:
            peak = max(peak, gauge())
        running.result()
    return peak


def peak_memory(client: Client, job: Job, lane: str = "piano") -> int:
    """The worker's largest resident size, in bytes."""
    worker = worker_of(client, lane)
    return peak_of(lambda: worker.memory_info().rss, lambda: client.takes(job))


def looped(source: Path | None, seconds: int) -> tuple[Floats, int]:
    """So much of a recording, or of the built-in phrase, and its rate."""
    with open_region(source or DEMO_PHRASE, 0, seconds, lambda: None, may_end_early=True) as region:
        return np.resize(region[:], (seconds * region.rate, region.shape[1])), region.rate


def ratio(theirs: list[float], ours: list[float]) -> str:
    return f"{statistics.median(a / b for a, b in zip(theirs, ours, strict=True)):6.1f} times faster"


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):6.2f} s  ({min(seconds):.2f} to {max(seconds):.2f})"
