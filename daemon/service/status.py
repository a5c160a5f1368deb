"""What `status --json` tells: memory in bytes, and times in seconds."""

from collections.abc import Sequence
from typing import Any

import psutil

from nexttake.daemon.service.lane import Lane
from nexttake.daemon.service.ledger import Ledger

STAGES = ("waiting", "running", "engine")
LISTED = 4  # of a worker's jobs, so that the reply fits a datagram


def _spread(values: Sequence[float]) -> dict[str, float]:
    ordered = sorted(values)
    marks = {"median": ordered[len(ordered) // 2], "p99": ordered[len(ordered) * 99 // 100], "last": values[-1]}
    return {name: round(seconds, 4) for name, seconds in marks.items()}


def details(lanes: list[Lane], ledger: Ledger, sessions: int) -> dict[str, Any]:
    workers = [
        {
            "lane": lane.name,
            "place": hand.place,
            "device": hand.device,
            "state": "leaving" if hand.leaving else "idle" if hand.is_idle else "busy" if hand.ready else "loading",
            "jobs": sorted(hand.jobs | ({hand.part.job} if hand.part else set()))[:LISTED],
            **hand.link.facts(),
        }
        for lane in lanes
        for hand in lane.hands.values()
    ]
    latencies = {
        kind: {"jobs": len(times)} | dict(zip(STAGES, map(_spread, zip(*times, strict=True)), strict=True))
        for kind, times in ledger.latencies.items()
    }
    return {
        "queue": {lane.name: len(lane.waiting()) for lane in lanes},
        "sessions": sessions,
        "workers": workers,
        "memory": psutil.Process().memory_info().rss,
        "latencies": latencies,
    }
