"""`nexttake bench --only mix`: whole edits through OSC on a warm daemon, with the weights that are installed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
import torch

from nexttake.bridge.client import new_id
from nexttake.bridge.protocol import Edit, Transcribe
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.research.rig import looped, own_daemon, peak_of, spread, timed, worker_of
from nexttake.daemon.workers.devices import chosen

SECONDS, STEPS, TAKES = 10, 100, 4


def report(settings: Settings, rounds: int, source: Path | None = None) -> Iterator[str]:
    device, (audio, rate) = chosen(settings.device, "edit")[0], looped(source, SECONDS)
    with TemporaryDirectory() as cache, own_daemon(settings, device=str(device), cache=Path(cache)) as client:
        home = client.settings.home
        client.takes(Transcribe(id=new_id(), path=str(DEMO_PHRASE), end=2, out=str(home)))  # the piano's worker is up
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0

        def edit(region: int, target: str, takes: int = 1) -> None:
            """A region that has not been edited is separated and inverted, and a new target is encoded."""
            options = {"stem": "other", "target": target, "steps": STEPS, "takes": takes, "seed": 0}
            client.takes(Edit.checked({"id": new_id(), "path": str(home / f"{region}.wav")} | options))

        def memory() -> int:
            """On CUDA, all that has left the card since before the edit's worker started."""
            return free - torch.cuda.mem_get_info(device)[0] if free else worker_of(client, "edit").memory_info().rss

        for region in range(rounds + 3):
            soundfile.write(home / f"{region}.wav", np.roll(audio, region * rate // 7, 0), rate, "PCM_24")
        yield f"{SECONDS} s at {STEPS} steps, on {device}; median of {rounds}"
        yield f"{'the first edit, with loading':<40}{timed(partial(edit, rounds, 'violin')):6.2f} s"
        times = [[timed(partial(edit, i, f"{name} {i}")) for name in ("cello", "flute")] for i in range(rounds)]
        for name, seconds in zip(("a new region and target", "a second target"), zip(*times, strict=True), strict=True):
            yield f"{name:<40}{spread(list(seconds))}"
        yield f"{'peak memory':<40}{peak_of(memory, partial(edit, rounds + 1, 'oboe')) / 1e9:6.2f} GB"
        peak = peak_of(memory, partial(edit, rounds + 1, "harp", TAKES))
        yield f"{f'a new region, {TAKES} takes':<40}{timed(partial(edit, rounds + 2, 'tuba', TAKES)):6.2f} s"
        yield f"{'peak memory':<40}{peak / 1e9:6.2f} GB"
