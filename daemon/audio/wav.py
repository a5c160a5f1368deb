"""Broadcast WAV (EBU Tech 3285). libsndfile's Python binding can neither read nor write its time stamp."""

import struct
import time
from pathlib import Path

import numpy as np

from nexttake.daemon.audio.arrays import Floats

BEXT = struct.Struct("<256s32s32s10s8sQH254x")  # description, originator, reference, date, time, time stamp, version
IEEE_FLOAT = 3
UNSIZED = 0xFFFFFFFF


def _chunk(name: bytes, body: bytes) -> bytes:
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def header(frames: int, channels: int, rate: int, timeline: int, record: str) -> bytes:
    """All that comes before the 32-bit float samples. `record` is ASCII. Past 4 GiB, the file is RF64."""
    size, (day, clock) = 4 * channels * frames, time.strftime("%Y-%m-%d %H:%M:%S").encode().split()
    chunks = (
        _chunk(b"fmt ", struct.pack("<HHIIHHH", IEEE_FLOAT, channels, rate, 4 * channels * rate, 4 * channels, 32, 0))
        + _chunk(b"fact", struct.pack("<I", min(frames, UNSIZED)))
        + _chunk(b"bext", BEXT.pack(b"", b"nexttake", b"", day, clock, timeline % 2**64, 1))
        + _chunk(b"LIST", b"INFO" + _chunk(b"ICMT", record.encode("ascii") + b"\0"))
    )
    total = 4 + 36 + len(chunks) + 8 + size
    if total < UNSIZED:  # with room for RF64's sizes, so that a header can be rewritten as its file grows
        return (
            b"RIFF"
            + struct.pack("<I", total)
            + b"WAVE"
            + _chunk(b"JUNK", bytes(28))
            + chunks
            + b"data"
            + struct.pack("<I", size)
        )
    sizes, unsized = _chunk(b"ds64", struct.pack("<QQQI", total, size, frames, 0)), struct.pack("<I", UNSIZED)
    return b"RF64" + unsized + b"WAVE" + sizes + chunks + b"data" + unsized


def samples(audio: Floats) -> bytes:
    """All that leaves in a take passes here."""
    if not np.isfinite(audio).all():
        raise FloatingPointError("the take is not finite")
    return audio.astype("<f4", copy=False).tobytes()


def time_reference(path: Path) -> int:
    """Frames from midnight to the file's start; 0 if it has no time stamp."""
    with path.open("rb") as file:
        if file.read(12)[8:] != b"WAVE":
            return 0
        for _ in range(64):
            name, size = file.read(4), int.from_bytes(file.read(4), "little")
            if name == b"bext" and len(body := file.read(BEXT.size)) == BEXT.size:
                return int(BEXT.unpack(body)[5])
            file.seek(size + size % 2, 1)
    return 0
