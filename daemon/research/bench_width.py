"""`nexttake bench --only width`: every feature through every interface, on small, large and odd inputs."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from nexttake.bridge.client import Client, new_id
from nexttake.bridge.protocol import Close, Continue, Edit, Fork, Job, Listen, Next, Transcribe
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE, models
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.audio.region import open_region
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import shelf
from nexttake.daemon.pco_mamba.engine import ATTENTION
from nexttake.daemon.pco_mamba.sound import EXCERPT
from nexttake.daemon.research.interfaces import command_line, interfaces, words_for
from nexttake.daemon.research.limits import Limits, Load
from nexttake.daemon.research.rig import own_daemon, timed

TAKE, USUAL, LONG = 10, 30, 1200  # seconds
RESTARTS = 5
Case = tuple[str, Callable[[], Job], float]  # with its limit in seconds, or 0


def _audio_cases(folder: Path, source: Path, limits: Limits, pace: float) -> Iterator[Case]:
    with open_region(source, 0, USUAL, lambda: None, may_end_early=True) as region:
        phrase, own_rate = region[:], region.rate
    for name, seconds, rate, channels in [
        ("2 s.wav", 2, own_rate, 2),
        (f"{USUAL} s.mp3", USUAL, 44_100, 2),
        (f"{USUAL} s, 96 kHz.wav", USUAL, 96_000, 2),
        (f"{USUAL} s, 6 channels.wav", USUAL, 48_000, 6),
        (f"{LONG} s.flac", LONG, own_rate, 2),
    ]:
        audio = np.tile(resample(phrase, own_rate, rate), channels)[:, :channels]
        soundfile.write(path := folder / name, np.resize(audio, (seconds * rate, channels)), rate)
        heard, samples = min(seconds, ATTENTION), rate * channels
        played = TAKE + 2 * min(seconds, EXCERPT)  # the prompt is voiced, then rehearsed
        limit = limits.seconds(
            Load(heard, played, played, round(heard * pace), round(TAKE * pace), seconds * samples, TAKE * samples)
        )
        yield f"continue {name}", partial(Continue, id="-", path=str(path), seconds=TAKE, seed=0), limit
        if seconds != USUAL:
            limit = limits.seconds(Load(heard=seconds, samples_in=seconds * samples))
            yield f"transcribe {name}", partial(Transcribe, id="-", path=str(path)), limit


def _cases(client: Client, source: Path, limits: Limits) -> Iterator[Case]:
    folder = client.settings.home
    (take,) = client.takes(Transcribe(id=new_id(), path=str(source), out=str(folder)))
    notes, seconds = midi.read_region(Path(take.path), 0, None)
    yield from _audio_cases(folder, source, limits, pace := len(notes) / seconds)
    for rate in (1, 30):
        step, path = np.arange(USUAL * rate), folder / f"{rate} notes a second.mid"
        path.write_bytes(midi.encoded(notes_of(step / rate, 0.3, 40 + step * 7 % 45, 70), USUAL, ""))
        limit = limits.seconds(Load(sounded=TAKE, read=len(step), made=TAKE * rate, samples_out=TAKE * 96_000))
        yield f"continue {path.name}", partial(Continue, id="-", path=str(path), seconds=TAKE, seed=0), limit
    client.takes(Listen(id=new_id(), session="bench", path=str(source), seed=0))
    limit = limits.seconds(Load(flowed=TAKE, sounded=TAKE, made=round(TAKE * pace), samples_out=TAKE * 88_200))
    yield "session: next, and save", partial(Next, id="-", session="bench", seconds=TAKE), limit

    def reopened() -> Job:
        client.send(Close(session="bench"))
        return Next(id="-", session="bench", seconds=TAKE)

    yield "session: open, next, save", reopened, limit
    yield "session: fork", lambda: Fork(id="-", session="bench", new_name=new_id()), 0
    if models.is_installed(models.AUDIOLDM2, client.settings):
        yield (
            "edit 2 s, 2 steps",
            partial(Edit, id="-", path=str(folder / "2 s.wav"), stem="all", target="tuba", steps=2),
            0,
        )


def _time(client: Client, send: Callable[[Job], object], make: Callable[[], Job]) -> tuple[float, float]:
    """In all, and in the engine."""
    job = make().model_copy(update={"id": new_id()})
    seconds, state = timed(partial(send, job)), client.status(details=True)
    assert state
    return seconds, json.loads(state.details or "")["latencies"][job.name]["engine"]["last"]


def _watched(client: Client, source: Path) -> float:
    (folder := client.settings.home / "watched").mkdir()
    words = [sys.executable, "-m", "nexttake.daemon", "watch", str(folder), "--preset", "sparse", f"--seconds={TAKE}"]
    environment = os.environ | client.settings.environment()
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as watcher:
        assert watcher.stdout
        watcher.stdout.readline()
        shutil.copy(source, folder)
        seconds = timed(watcher.stdout.readline)
        watcher.kill()
    return seconds


def report(settings: Settings, rounds: int, source: Path | None = None) -> Iterator[str]:
    def median(action: Callable[[], object]) -> float:
        return statistics.median(timed(action) for _ in range(RESTARTS))

    limits, source = Limits(), (source or DEMO_PHRASE).absolute()
    rates = f"memory {limits.bandwidth / 1e9:.0f} GB/s, disk {limits.disk_rate / 1e9:.2f} GB/s"
    yield f"{limits.matrix_rate / 1e9:.0f} GFLOP/s, {rates}; medians of {rounds}"
    with own_daemon(settings) as client, interfaces(client) as ways:
        yield f"{'':<34}{'engine':>9}{'over limit':>11}   ms more by " + ", ".join(ways)
        for name, make, limit in _cases(client, source, limits):
            _time(client, client.takes, make)
            usable = [send for way, send in ways.items() if way != "command" or words_for(make())]
            times = np.array([[_time(client, send, make) for send in usable] for _ in range(rounds)])
            engine, extras = np.median(times[..., 1]), np.median(times[..., 0] - times[..., 1], 0)
            shares = "  ".join(f"{1000 * extra:4.0f} ({extra / (engine + extra):3.0%})" for extra in extras)
            yield f"{name:<34}{engine:7.3f} s{f'{engine / limit:.1f}' if limit else '':>11}   {shares}"
        yield f"{'watch: from a bounce to its take':<34}{_watched(client, source):7.2f} s"
        added = timed(partial(command_line, client, "pianos", "add", shelf.SHIPPED / "salamander", "--name", "mine"))
        yield f"{'pianos add, 116 samples':<34}{added:7.2f} s"
        command_line(client, "pianos", "remove", "mine")
        stops, starts = [], []
        for _ in range(RESTARTS):
            stops.append(timed(partial(command_line, client, "stop")))
            starts.append(
                timed(partial(command_line, client, "continue", client.settings.home / "2 s.wav", "--seconds=1"))
            )
        yield f"{'stop':<34}{statistics.median(stops):7.2f} s"
        yield f"{'from stopped to the first take':<34}{statistics.median(starts):7.2f} s"
    for code in ("import torch", "import pydantic"):
        yield f"{f'python -c {code!r}':<34}{median(partial(subprocess.run, [sys.executable, '-c', code])):7.3f} s"
