"""A region of an audio file, decoded and checked once, then read in slices in flat memory."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio import mp3, wav
from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.audio.tape import Tape, scratch_tape

RATES, MOST_CHANNELS, MOST_SECONDS = (8_000, 384_000), 64, 6 * 3600
LOUDEST = 1e10  # 200 dB over full scale: integers saved as floats still fit
BLOCK = 2**17
OVERSHOOT = 0.05  # seconds by which `end` may pass the file's end, since editors round lengths
UNKNOWN_SIZE = 0x7F000000, 0xFFFFFFFF  # what programs that write to a pipe put in a header
UNKNOWN_LENGTH = 2**37  # libsndfile gives more frames than this for a FLAC or an MP3 that does not say


class _Decoder(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """soundfile otherwise seeks after each read, which makes an MP3 click and fails in a FLAC of unknown length."""
        return False


@dataclass(frozen=True)
class Region:
    tape: Tape
    rate: int
    timeline: int  # where the region starts, in frames: by the file's time stamp, if it has one

    @property
    def shape(self) -> tuple[int, int]:
        return self.tape.shape

    def __getitem__(self, span: slice) -> Floats:
        return self.tape[span]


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


def _blocks(path: Path, file: soundfile.SoundFile, first: int, last: int) -> Iterator[tuple[Floats, int]]:
    """Each with the frame of the file at which it ends."""
    position = file.seek(first) if first and file.format != "MP3" else 0  # an MP3 frame depends on earlier ones
    while position < last and len(block := file.read(min(BLOCK, last - position), "float32", always_2d=True)):
        if not np.abs(block).max() < LOUDEST:
            raise NexttakeError(f"{path} has samples that are not finite numbers; render it again.")
        yield block[max(first - position, 0) :], (position := position + len(block))
    if file.frames < UNKNOWN_LENGTH and position < last:
        raise _truncated(path)


def _too_long(path: Path, longest: int) -> NexttakeError:
    return NexttakeError(f"{path} is longer than {longest // 60} minutes; choose a region with start and end.")


@contextmanager
def checked_header(
    path: Path, start: float, end: float | None, longest: int = MOST_SECONDS, may_end_early: bool = False
) -> Iterator[tuple[soundfile.SoundFile, int, int]]:
    """The file and the region's first and last frame, if the header is within the limits. Nothing is decoded."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(_Decoder(path))
            if file.format == "MP3" and not mp3.tells_its_length(path):
                file = stack.enter_context(_Decoder(stack.enter_context(mp3.Endless(path))))
        except soundfile.LibsndfileError:
            cure = "export it as WAV, AIFF, FLAC, Ogg or MP3"
            raise NexttakeError(f"{path} is not audio that can be read, or is damaged; {cure}.") from None
        _check_header(path, file)
        rate = file.samplerate
        check_span(path, start, None if may_end_early else end, file.frames / rate)
        first, last = round(start * rate), file.frames if end is None else min(round(end * rate), file.frames)
        if UNKNOWN_LENGTH > last > first + longest * rate:
            raise _too_long(path, longest)
        yield file, first, last


@contextmanager
def open_region(
    path: Path,
    start: float,
    end: float | None,
    watch: Callable[[], None],
    longest: int = MOST_SECONDS,
    may_end_early: bool = False,
) -> Iterator[Region]:
    """`watch` is called after each block, and may raise to give up."""
    with (
        checked_header(path, start, end, longest, may_end_early) as (file, first, last),
        scratch_tape(file.channels) as tape,
    ):
        rate, decoded = file.samplerate, 0
        try:
            for block, decoded in _blocks(path, file, first, last):  # noqa: B007
                tape.append(block)
                if tape.shape[0] > longest * rate:
                    raise _too_long(path, longest)
                watch()
        except soundfile.LibsndfileError:
            raise _truncated(path) from None
        if max(first, decoded) < last:  # only now is its length known
            check_span(path, start, None if may_end_early else end, decoded / rate)
        file.close()
        yield Region(tape, rate, wav.time_reference(path) + first)
