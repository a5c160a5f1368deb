"""`nexttake bench --only cluster`: Ray nodes on loopback, each held to one core."""

import os
import secrets
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import psutil
import soundfile
from ray.cluster_utils import Cluster

from nexttake.bridge.client import Client, new_id
from nexttake.bridge.protocol import Continue, Edit
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.research.rig import looped, own_daemon, timed, workers_of

EDIT_SECONDS, EDIT_STEPS, SMALL_JOBS = 70, 8, 30
TOKEN = secrets.token_hex()  # Ray reads it once in a process


@contextmanager
def local_cluster(count: int) -> Iterator[tuple[str, list[psutil.Process]]]:
    """Its address, and the process of each node that does work."""
    shared = {"object_store_memory": 200 * 2**20, "node_ip_address": "127.0.0.1"}
    closed = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, closed, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=TOKEN),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # or loopback is swapped for the LAN
        mock.patch("ray._private.node.Node.start_api_server"),  # it asks cloud metadata hosts, even with statistics off
    ):
        cluster = Cluster(True, head_node_args=shared | {"num_cpus": 0, "no_monitor": True})
        try:
            nodes = [cluster.add_node(num_cpus=1, **shared) for _ in range(count)]
            yield cluster.address, [psutil.Process(node.all_processes["raylet"][0].process.pid) for node in nodes]
        finally:
            cluster.shutdown()


def _small_job(client: Client) -> float:
    def job() -> None:
        client.takes(Continue(id=new_id(), path=str(DEMO_PHRASE), end=2, seconds=1, out=str(client.settings.home)))

    return statistics.median([timed(job) for _ in range(SMALL_JOBS)][1:])


def _edit(client: Client, seed: int) -> float:
    """Of audio that differs each time, so that no inversion is found in the cache."""
    audio, rate = looped(None, EDIT_SECONDS)
    soundfile.write(
        mix := client.settings.home / "mix.wav", audio + np.random.default_rng().normal(0, 1e-3, audio.shape), rate
    )
    job = Edit(id=new_id(), path=str(mix), stem="all", target="violin", steps=EDIT_STEPS if seed else 1, seed=seed)
    return timed(partial(client.takes, job))


def report(settings: Settings, rounds: int) -> Iterator[str]:
    edits = []
    for count in (1, 2):
        with local_cluster(count) as (address, _), own_daemon(settings, cluster=address) as client:
            _edit(client, 0)
            while [worker["state"] for worker in workers_of(client, "edit")] != count * ["idle"]:
                _edit(client, 0)
            edits.append(statistics.median(_edit(client, seed + 1) for seed in range(rounds)))
            yield f"{EDIT_SECONDS} s edit, {count} of the nodes: {edits[-1]:.1f} s, speed-up {edits[0] / edits[-1]:.2f}"
            remote = _small_job(client)
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1", NUMBA_NUM_THREADS="1"), own_daemon(settings) as client:
        local = _small_job(client)
    yield f"1 s continuation: {1000 * local:.0f} ms here, {1000 * remote:.0f} ms on a node"
