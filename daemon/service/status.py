"""What `status --json` tells: memory in bytes, and times in seconds."""

from collections.abc import Iterable
from typing import Any

import psutil

from nexttake.daemon.service.lane import Lane
from nexttake.daemon.service.ledger import Ledger

LISTED = 4  # of a worker's jobs, so that the reply fits a datagram


def _spread(values: Iterable[float]) -> dict[str, float]:
    ordered = sorted(values)
    return {"median": round(ordered[len(ordered) // 2], 4), "p99": round(ordered[len(ordered) * 99 // 100], 4)}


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
        kind: {"jobs": len(times), "waiting": _spread(t[0] for t in times), "running": _spread(t[1] for t in times)}
        for kind, times in ledger.latencies.items()
    }
    return {
        "queue": {lane.name: len(lane.waiting()) for lane in lanes},
        "sessions": sessions,
        "workers": workers,
        "memory": psutil.Process().memory_info().rss,
        "latencies": latencies,
    }
