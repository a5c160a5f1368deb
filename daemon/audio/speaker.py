"""Plays through a sound device, from a ring buffer that another thread fills."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import Floats

STALLED = 2.0  # seconds without a callback after which the device counts as gone


class Speaker:
    """One thread writes and the callback reads, each moving only its own count, so neither needs a lock."""

    def __init__(self, rate: int, channels: int) -> None:
        self.rate, self._ring = rate, np.zeros((rate, channels), np.float32)
        self.written = self.played = self.underruns = 0
        self.is_flowing = False  # an empty buffer is an underrun only between the first block and the last
        self._called = self._checked = time.monotonic()
        self.mark, self.mark_played = 0, 0.0  # a frame, and when it left the callback

    @property
    def buffered(self) -> float:
        return (self.written - self.played) / self.rate

    def check(self) -> None:
        now = time.monotonic()
        if now > self._checked + STALLED / 2:  # this process stood still, which is not the device's fault
            self._called = now
        self._checked = now
        if now > self._called + STALLED:
            raise NexttakeError("The sound device stopped; plug it in again. The take so far is kept.", "failed")

    def write(self, audio: Floats) -> None:
        self.check()
        channels = np.arange(self._ring.shape[1]) % audio.shape[1]
        self._ring[(self.written + np.arange(len(audio))) % len(self._ring)] = audio[:, channels].clip(-1, 1)
        self.written += len(audio)

    def callback(self, out: Floats, frames: int, timing: Any, status: Any) -> None:
        start = self.played % len(self._ring)
        count = min(frames, self.written - self.played)
        first = min(count, len(self._ring) - start)
        out[:first], out[first:count], out[count:] = self._ring[start : start + first], self._ring[: count - first], 0
        self.underruns += self.is_flowing and (count < frames or bool(status.output_underflow))
        self._called = time.monotonic()
        if self.played <= self.mark < self.played + count:
            self.mark_played = self._called
        self.played += count


def pick(kind: str, wanted: str, names: list[str]) -> str:
    """By its name, or by a part of it."""
    matches = [name for name in names if name == wanted] or [n for n in names if wanted.casefold() in n.casefold()]
    if not matches:
        raise NexttakeError(
            f"There is no {kind} {wanted!r}; there {'are ' + ', '.join(names) if names else 'is none'}."
        )
    return matches[0]


@contextmanager
def open_speaker(name: str | None) -> Iterator[Speaker]:
    try:
        import sounddevice
    except OSError:
        raise NexttakeError("Playing needs PortAudio; install it, as libportaudio2 on Debian.", "failed") from None
    try:
        outputs = {device["name"]: device for device in sounddevice.query_devices() if device["max_output_channels"]}
        device = (
            outputs[pick("sound device", name, list(outputs))] if name else sounddevice.query_devices(kind="output")
        )
        channels = min(device["max_output_channels"], 2)
        speaker = Speaker(round(device["default_samplerate"]), channels)
        stream = sounddevice.OutputStream(
            speaker.rate, 256, device["index"], channels, "float32", 0.03, callback=speaker.callback
        )
        stream.start()
    except sounddevice.PortAudioError as error:
        cure = "connect one, then run `nexttake stop` so that it is looked for again"
        raise NexttakeError(f"No sound device can be opened ({error}); {cure}.", "failed") from None
    try:
        yield speaker
    finally:
        # Closing a stream whose server has gone can block for ever, and the take must not wait for that.
        closing = threading.Thread(target=stream.close, daemon=True)
        closing.start()
        closing.join(1)
