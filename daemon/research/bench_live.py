"""`nexttake bench --only live`: latencies and capacity, through OSC and the default sound device."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np

from nexttake.bridge import protocol
from nexttake.bridge.client import Client, new_id
from nexttake.bridge.protocol import Progress
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.research.rig import own_daemon, worker_of

TRIALS, SESSIONS, SECONDS = 8, 8, 5  # each a round
LONGEST_REST = 1.1  # of the built-in phrase: after this, a takeover starts at once


@contextmanager
def playing(client: Client, name: str, **options: int) -> Iterator[Callable[[], Progress]]:
    """Gives a function that waits for the next report."""
    reports: list[Progress] = []

    def follow() -> None:
        job = protocol.Play.checked({"id": new_id(), "session": name} | options)
        for reply in client.run(job):
            if isinstance(reply, Progress) and reply.buffer is not None:
                reports.append(reply)

    def next_report() -> Progress:
        reports.clear()
        while not reports:
            if following.done():
                following.result()
            time.sleep(0.01)
        return reports[-1]

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        try:
            next_report()
            yield next_report
        finally:
            client.send(protocol.StopPlaying(session=name))


def _line(label: str, seconds: list[float | None]) -> str:
    median, worst = 1000 * np.percentile(np.array(seconds, float), [50, 99])
    return f"{label:<40}{median:6.1f} ms, 99th percentile {worst:.1f} ms, of {len(seconds)}"


def report(settings: Settings, rounds: int) -> Iterator[str]:
    with own_daemon(settings) as client:
        client.takes(protocol.Listen(id=new_id(), session="0", path=str(DEMO_PHRASE)))
        for number in range(1, SESSIONS):
            client.takes(protocol.Fork(id=new_id(), session="0", new_name=str(number), seed=number))
        takeovers, controls = [], []
        with playing(client, "0", wait=1) as next_report:
            for trial in range(TRIALS * rounds):
                client.send(protocol.Rest(session="0"))
                time.sleep(LONGEST_REST + trial % 7 * 0.003)
                client.send(protocol.TakeOver(session="0"))
                time.sleep(0.15)
                takeovers.append(next_report())
                client.send(protocol.Control(session="0", control="temperature", value=1 + trial % 2 / 10))
                time.sleep(0.15)
                controls.append(next_report())
        yield _line("takeover to the first note decided", [one.decided for one in takeovers])
        yield _line("takeover to its first sample", [one.sounded for one in takeovers])
        yield _line("control to the first sample it changes", [one.sounded for one in controls])
        with ExitStack() as stack:
            players = [stack.enter_context(playing(client, str(number))) for number in range(SESSIONS)]
            worker = worker_of(client, "live")
            before, _ = sum(report().underruns or 0 for report in players), worker.cpu_percent()
            time.sleep(SECONDS * rounds)
            load, underruns = worker.cpu_percent(), sum(report().underruns or 0 for report in players) - before
        yield f"{f'{SESSIONS} sessions for {SECONDS * rounds} s':<40}{underruns:6} underruns, {load:.0f}% of one core"
