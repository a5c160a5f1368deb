"""Seconds a minute, and peak memory, from a 10 s take to a 10-minute one."""

from collections.abc import Iterator
from functools import partial

from nexttake.bridge.client import new_id
from nexttake.bridge.protocol import Continue
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.research.evaluation.report import Table
from nexttake.daemon.research.rig import own_daemon, peak_memory, timed

LENGTHS = (10, 30, 60, 120, 300, 600)


def tables(settings: Settings) -> Iterator[Table]:
    rows = {}
    with own_daemon(settings) as client:

        def job(seconds: int) -> Continue:
            return Continue(id=new_id(), path=str(DEMO_PHRASE), seconds=seconds, seed=0, out=str(client.settings.home))

        client.takes(job(LENGTHS[0]))
        for length in LENGTHS:
            seconds, peak = timed(partial(client.takes, job(length))), peak_memory(client, job(length))
            rows[f"{length} s"] = {"seconds": seconds, "seconds a minute": 60 * seconds / length, "peak MB": peak / 1e6}
    yield Table("Scaling", rows, "The built-in phrase, through OSC on a warm daemon; listening to it is included.")
