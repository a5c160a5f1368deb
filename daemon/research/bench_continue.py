"""`nexttake bench --only continue`: a continuation through OSC on a warm daemon, beside the prototype, in one run."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import soundfile
import torch

from nexttake.bridge.client import new_id
from nexttake.bridge.protocol import Continue
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.research.prototype import Prototype
from nexttake.daemon.research.rig import looped, own_daemon, peak_memory, ratio, spread, timed, workers_of

PROMPT_SECONDS, TAKE_SECONDS, LONG_SECONDS = 30, 60, 600
TAKES = 5  # the first, and a batch


def report(settings: Settings, rounds: int, source: Path | None = None) -> Iterator[str]:
    audio, rate = looped(source, PROMPT_SECONDS)
    with own_daemon(settings) as client:
        prompt = client.settings.home / "prompt.wav"
        soundfile.write(prompt, audio, rate, "PCM_24")

        def job(seconds: float, seed: int = 0) -> Continue:
            return Continue(id=new_id(), path=str(prompt), seconds=seconds, seed=seed)

        client.takes(job(TAKE_SECONDS))
        prototype, mono = Prototype(), resample(audio.mean(1), rate, RATE)
        device = workers_of(client, "piano")[0]["device"]
        yield f"{PROMPT_SECONDS} s prompt, {TAKE_SECONDS} s take; {torch.get_num_threads()} cores; median of {rounds}"
        ours, theirs = [], []
        for seed in range(rounds):
            torch.manual_seed(seed)
            theirs.append(timed(partial(prototype.continued, mono, TAKE_SECONDS)))
            ours.append(timed(partial(client.takes, job(TAKE_SECONDS, seed))))
        yield f"{'prototype, computation alone, on cpu':<40}{spread(theirs)}"
        yield f"{f'nexttake, through OSC, on {device}':<40}{spread(ours)}"
        yield f"{'ratio':<40}{ratio(theirs, ours)}"
        many = job(TAKE_SECONDS).model_copy(update={"takes": TAKES})
        yield f"{f'{TAKES} takes':<40}{timed(partial(client.takes, many)):6.2f} s"
        yield f"{f'a {LONG_SECONDS} s take':<40}{timed(partial(client.takes, job(LONG_SECONDS))):6.2f} s"
        for seconds in (TAKE_SECONDS, LONG_SECONDS):
            client.stop()
            started = timed(partial(client.takes, job(1)))
            peak = peak_memory(client, job(seconds))
            yield f"{f'peak memory of the worker, {seconds} s take':<40}{peak / 1e6:6.0f} MB"
        yield f"{'from a stopped daemon to a 1 s take':<40}{started:6.2f} s"
