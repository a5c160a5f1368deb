"""A region of an audio file, decoded and checked once, then read in slices in flat memory."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
import soundfile

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio import wav
from nexttake.daemon.audio.arrays import Floats

RATES, MOST_CHANNELS, MOST_HOURS = (8_000, 384_000), 64, 6
LOUDEST = 1e10  # 200 dB over full scale: integers saved as floats still fit
IN_MEMORY = 32 * 2**20  # bytes; a longer region goes to a temporary file
BLOCK = 2**17
OVERSHOOT = 0.05  # seconds by which `end` may pass the file's end, since editors round lengths
UNKNOWN_SIZE = 0x7F000000, 0xFFFFFFFF  # what programs that write to a pipe put in a header
MP3_SLACK = 0.02  # without a Xing header, the length is an estimate


class _Decoder(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """soundfile otherwise seeks after each read, which makes an MP3 click and fails in a FLAC of unknown length."""
        return False


class Region:
    def __init__(
        self, store: "SpooledTemporaryFile[bytes]", frames: int, channels: int, rate: int, timeline: int
    ) -> None:
        self._store, self.shape, self.rate = store, (frames, channels), rate
        self.timeline = timeline  # where the region starts, in frames: by the file's time stamp, if it has one

    def __getitem__(self, span: slice) -> Floats:
        (start, stop, _), channels = span.indices(self.shape[0]), self.shape[1]
        self._store.seek(4 * channels * start)
        audio = np.empty((max(stop - start, 0), channels), np.float32)
        self._store.readinto(audio.data)
        return audio


def check_span(path: Path, start: float, end: float | None, length: float) -> None:
    """All in seconds."""
    if start >= length or (end or 0) > length + OVERSHOOT:
        raise NexttakeError(f"{path} is only {length:.3f} s long; choose a start and an end within it.")


def _truncated(path: Path) -> NexttakeError:
    return NexttakeError(f"{path} is truncated or damaged; export or copy it again.")


def _check_header(path: Path, file: soundfile.SoundFile) -> None:
    if not RATES[0] <= file.samplerate <= RATES[1]:
        raise NexttakeError(f"{path} has a rate of {file.samplerate} Hz; convert it to {RATES[0]} to {RATES[1]} Hz.")
    if file.channels > MOST_CHANNELS:
        raise NexttakeError(f"{path} has {file.channels} channels; export at most {MOST_CHANNELS}.")
    # libsndfile reads what is left of a truncated file, and says so only in its log.
    for sizes in re.findall(r"(?:data|SSND|Riff size|riff) : (\d+) \(should be (\d+)\)", file.extra_info):
        declared, present = map(int, sizes)
        if declared > present + 8 and not UNKNOWN_SIZE[0] <= declared <= UNKNOWN_SIZE[1]:
            raise _truncated(path)
    if "lacks an end-of-stream bit" in file.extra_info:
        raise _truncated(path)
    if not file.frames:
        raise NexttakeError(f"{path} holds no audio; export it again.")


def _blocks(path: Path, file: soundfile.SoundFile, first: int, last: int) -> Iterator[Floats]:
    position = file.seek(first) if first and file.format != "MP3" else 0  # an MP3 frame depends on earlier ones
    while position < last and len(block := file.read(min(BLOCK, last - position), "float32", always_2d=True)):
        if not np.abs(block).max() < LOUDEST:
            raise NexttakeError(f"{path} has samples that are not finite numbers; render it again.")
        yield block[max(first - position, 0) :]
        position += len(block)
    if file.frames < 2**62 and position < last - (MP3_SLACK * file.frames if file.format == "MP3" else 0):
        raise _truncated(path)


@contextmanager
def open_region(path: Path, start: float, end: float | None, watch: Callable[[], None]) -> Iterator[Region]:
    """`watch` is called after each block, and may raise to give up."""
    with SpooledTemporaryFile(IN_MEMORY) as store:
        try:
            file = _Decoder(path)
        except soundfile.LibsndfileError:
            formats = "WAV, AIFF, FLAC, Ogg or MP3"
            raise NexttakeError(
                f"{path} is not audio that can be read, or is damaged; export it as {formats}."
            ) from None
        with file:
            _check_header(path, file)
            rate, frames, most = file.samplerate, 0, MOST_HOURS * 3600 * file.samplerate
            check_span(path, start, end, file.frames / rate)
            first, last = round(start * rate), file.frames if end is None else min(round(end * rate), file.frames)
            if file.frames < 2**62 and last - first > most:
                raise NexttakeError(f"{path} is longer than {MOST_HOURS} hours; choose a region with start and end.")
            try:
                for block in _blocks(path, file, first, min(last, first + most)):
                    frames += store.write(block.tobytes()) // (4 * file.channels)
                    watch()
            except soundfile.LibsndfileError:
                raise _truncated(path) from None
        yield Region(store, frames, file.channels, rate, wav.time_reference(path) + first)
