"""`nexttake bench --only scale`: time and memory at a usual size, and at ten times that."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import soundfile

from nexttake.bridge.client import Client, new_id
from nexttake.bridge.protocol import Continue, Job, Transcribe
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.research.rig import looped, own_daemon, peak_memory, timed


def _jobs(folder: Path, scale: int) -> dict[str, Job]:
    phrase, rate = soundfile.read(DEMO_PHRASE, dtype="float32")
    seconds, count, channels = 120 * scale, 2000 * scale, 2 * scale
    soundfile.write(long := folder / "long.wav", *looped(None, seconds))
    soundfile.write(wide := folder / "wide.wav", np.tile(phrase, scale), rate)
    step = np.arange(count)
    (notes := folder / "notes.mid").write_bytes(
        midi.encoded(notes_of(step / 9, 0.2, 40 + step * 7 % 45, 70), count / 9, "")
    )
    brief = partial(Continue, id="-", path=str(DEMO_PHRASE), seconds=10, out=str(folder))
    return {
        f"continue a {seconds} s prompt": brief(path=str(long)),
        f"continue {channels} channels": brief(path=str(wide)),
        f"continue {count} MIDI notes": brief(path=str(notes)),
        f"continue for {seconds // 2} s": brief(seconds=seconds // 2),
        f"continue in {3 * scale} takes": brief(takes=3 * scale),
        f"transcribe {seconds} s": Transcribe(id="-", path=str(long)),
    }


def _queue(client: Client, count: int) -> str:
    """Behind a job that outlasts them."""
    job = Continue(id=new_id(), path=str(DEMO_PHRASE), seconds=3600, takes=64, out=str(client.settings.home))
    next(client.run(job))
    waiting = [job.model_copy(update={"id": new_id()}) for _ in range(count)]
    seconds = timed(lambda: [next(client.run(one)) for one in waiting])
    state = client.status()
    assert state
    memory = psutil.Process(state.pid).memory_info().rss
    for one in [*waiting, job]:
        client.cancel(one.id)
    return f"{f'accept {count} jobs':<30}{seconds:7.2f} s {memory / 1e6:6.0f} MB, the daemon's"


def report(settings: Settings, rounds: int) -> Iterator[str]:
    with own_daemon(settings) as client:
        client.takes(Continue(id=new_id(), path=str(DEMO_PHRASE), seconds=1, out=str(client.settings.home)))
        for scale in (1, 10):
            for name, job in _jobs(client.settings.home, scale).items():
                peak, *runs = (job.model_copy(update={"id": new_id()}) for _ in range(rounds + 1))
                seconds = statistics.median(timed(partial(client.takes, run)) for run in runs)
                yield f"{name:<30}{seconds:7.2f} s {peak_memory(client, peak) / 1e6:6.0f} MB"
            yield _queue(client, 500 * scale)
