"""What several test files share: recordings, a raw OSC client and the command line."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
import torch
from pythonosc.osc_message import OscMessage
from pythonosc.osc_message_builder import build_msg

from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.audio.arrays import rms

LONG = bool(os.environ.get("LONG"))
only_long = pytest.mark.skipif(not LONG, reason="set LONG=1")
on_linux = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's limits on a process, or its loopback addresses"
)
ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
CLIPS = sorted((SHARED / "audio/piano").glob("*.ogg"))
needs_shared = pytest.mark.skipif(not CLIPS, reason="the real recordings are not beside the checkout, in ../shared")
PHRASE, RATE = soundfile.read(DEMO_PHRASE, dtype="float32")
PHRASE_PITCHES = [
    chord[finger]
    for chord in [(60, 64, 67, 72, 76), (60, 62, 69, 74, 77), (59, 62, 67, 74, 77), (60, 64, 67, 72, 76)]
    for finger in 2 * (0, 1, 2, 3, 4, 2, 3, 4)
]


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def on_gpu(kind):
    return pytest.mark.skipif(not getattr(torch, kind).is_available(), reason=f"no {kind} device")


def read(path):
    return soundfile.read(path, dtype="float32", always_2d=True)


def decibels(audio):
    return 20 * np.log10(rms(audio) + 1e-15)


def tune(seconds, rate=RATE, partials=5, transposed=0):
    """A mono melody of half-second notes."""
    time = np.arange(round(seconds * rate)) / rate
    hertz = 440 * 2 ** ((np.array([0, 5, 2, 9, 7, 4])[(2 * time).astype(int) % 6] + transposed) / 12)
    return sum(0.05 / k * np.sin(2 * np.pi * k * hertz.cumsum() / rate) for k in range(1, partials + 1)).astype("f4")


def mix_and_stem(seconds):
    stem = tune(seconds)[:, None] * np.float32([1, 0.4])
    stem[:RATE] = stem[-RATE:] = 0
    return np.resize(PHRASE, stem.shape) / 2 + stem, stem


def play(engine, stream, frames, block=None):
    """The audio and notes of so many frames, made in blocks of the given size or sizes, and the stream after them."""
    parts = []
    while frames:
        size = min(frames, block() if callable(block) else block or frames)
        *part, stream = engine.advance(stream, size)
        parts.append(part)
        frames -= size
    return *map(np.concatenate, zip(*parts, strict=True)), stream


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def no_room(process, size):
    """No file of the process can grow past this size."""
    before = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.rlimit(psutil.RLIMIT_FSIZE, before)


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def submit(client, job):
    """Without waiting for more than its acceptance."""
    assert next(client.run(job)).name == "accepted"


def command(settings, *arguments):
    """Arguments for subprocess."""
    return {
        "args": [sys.executable, "-m", "nexttake.daemon", *map(str, arguments)],
        "env": os.environ | settings.environment(),
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }


def run(settings, *arguments, cwd=None):
    return subprocess.run(**command(settings, *arguments), cwd=cwd, timeout=300)


class Osc:
    """A client made of a socket and python-osc alone, so that the product's own codec is not tested against itself."""

    def __init__(self, port, host="127.0.0.1", own="127.0.0.1"):
        self.link, self.daemon = socket.socket(type=socket.SOCK_DGRAM), (host, port)
        self.link.bind((own, 0))
        self.link.settimeout(120)
        self.port = self.link.getsockname()[1]

    def send(self, name, *values):
        values = [str(value) if isinstance(value, Path) else value for value in values]
        self.link.sendto(build_msg(f"/nexttake/{name}", values).dgram, self.daemon)

    def receive(self):
        message = OscMessage(self.link.recv(65535))
        assert all(type(value) in (int, float, str) for value in message.params)
        return [message.address.removeprefix("/nexttake/"), *message.params]

    def until(self, *names):
        replies = [self.receive()]
        while replies[-1][0] not in names:
            replies.append(self.receive())
        return replies

    def ask(self, name, *values):
        """All the replies but progress, up to the end of the job."""
        self.send(name, *values)
        return [reply for reply in self.until("done", "error") if reply[0] != "progress"]

    def until_playing(self, stage="playing"):
        while self.until("progress", "error", "done")[-1][3] != stage:
            pass
