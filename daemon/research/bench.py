"""`nexttake bench`: a continuation through OSC on a warm daemon, beside the prototype, in one run."""

import json
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import soundfile
import torch

from nexttake.bridge import osc
from nexttake.bridge.client import Client, new_id
from nexttake.bridge.protocol import Continue
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.audio.region import open_region
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.research.prototype import Prototype

PROMPT_SECONDS, TAKE_SECONDS, LONG_SECONDS = 30, 60, 600


def free_port() -> int:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind((osc.HOST, 0))
        return int(probe.getsockname()[1])


@contextmanager
def own_daemon(settings: Settings, **changes: Any) -> Iterator[Client]:
    """In a scratch home, so that the user's daemon and journal are left alone."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        client = Client(settings.model_copy(update={"home": Path(home), "port": free_port()} | changes))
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


def peak_memory(client: Client, job: Continue) -> int:
    """The worker's largest resident size in bytes, sampled every 2 ms while the job runs."""
    worker, peak = worker_of(client), 0
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.takes, job)
        while not wait([running], 0.002).done:
            peak = max(peak, worker.memory_info().rss)
        running.result()
    return peak


def ratio(theirs: list[float], ours: list[float]) -> str:
    return f"{statistics.median(a / b for a, b in zip(theirs, ours, strict=True)):6.1f} times faster"


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):6.2f} s  ({min(seconds):.2f} to {max(seconds):.2f})"


def report(settings: Settings, source: Path | None, rounds: int) -> Iterator[str]:
    with open_region(source or DEMO_PHRASE, 0, None, lambda: None) as region:
        rate, (_, channels) = region.rate, region.shape
        audio = np.resize(region[: PROMPT_SECONDS * rate], (PROMPT_SECONDS * rate, channels))
    with own_daemon(settings) as client:
        prompt = client.settings.home / "prompt.wav"
        soundfile.write(prompt, audio, rate, "PCM_24")

        def job(seconds: float, seed: int = 0) -> Continue:
            return Continue(id=new_id(), path=str(prompt), seconds=seconds, seed=seed)

        client.takes(job(TAKE_SECONDS))
        prototype, mono = Prototype(), resample(audio.mean(1), rate, RATE)
        state = client.status()
        assert state
        yield f"{PROMPT_SECONDS} s prompt, {TAKE_SECONDS} s take; {torch.get_num_threads()} cores; median of {rounds}"
        ours, theirs = [], []
        for seed in range(rounds):
            torch.manual_seed(seed)
            theirs.append(timed(partial(prototype.continued, mono, TAKE_SECONDS)))
            ours.append(timed(partial(client.takes, job(TAKE_SECONDS, seed))))
        yield f"{'prototype, computation alone, on cpu':<40}{spread(theirs)}"
        yield f"{f'nexttake, through OSC, on {state.device}':<40}{spread(ours)}"
        yield f"{'ratio':<40}{ratio(theirs, ours)}"
        yield f"{f'a {LONG_SECONDS} s take':<40}{timed(partial(client.takes, job(LONG_SECONDS))):6.2f} s"
        for seconds in (TAKE_SECONDS, LONG_SECONDS):
            client.stop()
            started = timed(partial(client.takes, job(1)))
            peak = peak_memory(client, job(seconds))
            yield f"{f'peak memory of the worker, {seconds} s take':<40}{peak / 1e6:6.0f} MB"
        yield f"{'from a stopped daemon to a 1 s take':<40}{started:6.2f} s"
