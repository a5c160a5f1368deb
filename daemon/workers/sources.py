"""The files that a job reads: checked when it is accepted, and again when its turn comes."""

import stat
from pathlib import Path

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Edit, FileJob, Job
from nexttake.daemon.audio import midi, region

LONGEST_EDIT = 3600  # seconds

Stamps = dict[str, tuple[int, int]]  # each source's size and time


def _stamp(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise NexttakeError(f"{path} is not a regular file; name an audio or MIDI file.")
        path.open("rb").close()
    except FileNotFoundError:
        raise NexttakeError(f"{path} does not exist; check the path.") from None
    except OSError as error:
        raise NexttakeError(f"Cannot read {path} ({error.strerror}); check the path and its permissions.") from None
    if not status.st_size:
        raise NexttakeError(f"{path} is empty; export it again.")
    return status.st_size, status.st_mtime_ns


def named(request: Job) -> dict[str, str]:
    """By the request's keys."""
    return {key: path for key in ("path", "stem_file") if (path := getattr(request, key, None))}


def stamped(request: Job) -> Stamps:
    return {path: _stamp(Path(path)) for path in named(request).values()}


def check_limits(request: Job) -> None:
    """By the header alone, so that a job past a limit does not wait in the queue to hear of it."""
    if not isinstance(request, FileJob):
        return
    if midi.is_midi(path := Path(request.path)) and not isinstance(request, Edit):
        midi.check_size(path)
        return
    longest = LONGEST_EDIT if isinstance(request, Edit) else region.MOST_SECONDS
    with region.checked_header(path, request.start, request.end, longest):
        pass


def check_unchanged(stamps: Stamps) -> None:
    for path, stamp in stamps.items():
        if _stamp(Path(path)) != stamp:
            raise NexttakeError(f"{path} changed after the job was accepted; send the job again under a new id.")
