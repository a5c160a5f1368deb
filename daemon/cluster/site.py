"""A cluster's places: in each lane one for every node with CPUs, and for edits one for every GPU."""

import threading
import time
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nexttake.bridge.settings import Settings
from nexttake.daemon.cluster.link import ActorLink
from nexttake.daemon.cluster.node import Node
from nexttake.daemon.workers.links import HERE, Link, Site

SURVEY = 1.0  # seconds between looks at the cluster


class Cluster(Site):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._actor: Any = ray.remote(Node)
        self._nodes = self._survey()
        threading.Thread(target=self._watch, daemon=True).start()

    def places(self, lane: str) -> list[str]:
        return [
            f"{name}/{number}"
            for name, node in self._nodes.items()
            for number in range(max(int(node["Resources"].get("GPU", 0)), 1) if lane == "edit" else 1)
        ]

    def open(self, lane: str, place: str) -> Link:
        if place == HERE:
            return super().open(lane, place)
        if not (node := self._nodes.get(place.rpartition("/")[0])):
            raise ConnectionError(f"{place} has just left the cluster")
        gpus, cpus = (int(node["Resources"].get(kind, 0)) for kind in ("GPU", "CPU"))
        actor = self._actor.options(
            num_cpus=0,  # a warm worker that is idle must not keep another lane's from starting
            num_gpus=int(lane == "edit" and gpus > 0),
            max_concurrency=4,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
        )
        return ActorLink(actor.remote(), lane, max(cpus // max(gpus * (lane == "edit"), 1), 1), self._settings)

    def _survey(self) -> dict[str, Any]:
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]
        return {f"{node['NodeManagerAddress']}/{node['NodeID'][:8]}": node for node in nodes}

    def _watch(self) -> None:
        while ray.is_initialized():
            with suppress(ray.exceptions.RayError):
                self._nodes = self._survey()
            time.sleep(SURVEY)
