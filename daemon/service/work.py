"""What the dispatcher hands to a worker, and the small interface by which a worker knows its engine."""

import json
import secrets
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from nexttake import presets
from nexttake.bridge import VERSION
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Edit, FileJob, Gesture, Job, Reply, SessionJob, Take, Variations
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio import destination
from nexttake.daemon.audio.destination import Destination

FRESH_SEEDS = 1_000_000  # short enough to type, and exact in a 32-bit float

# Called with the job's fraction done and its stage, at least once a block. Raises if the job is to stop.
Report = Callable[[float, str], None]


class Work(NamedTuple):
    request: Job  # settled: it holds its preset's options and its seed
    destination: Destination
    first_take: int  # those before it were finished before a restart

    def record(self, seed: int | None = None) -> str:
        """What makes this take again, as ASCII JSON. Takes get passed around, so it names no folder."""
        values = self.request.model_dump(exclude={"id", "out", "reply", "takes", "preset"}, exclude_none=True)
        values |= {key: Path(values[key]).name for key in ("path", "stem_file") if key in values}
        values |= {} if seed is None else {"seed": seed}
        return json.dumps({"nexttake": VERSION, "request": self.request.name} | values)


class Stamped(NamedTuple):
    gesture: Gesture
    arrived: float  # by time.monotonic, which all processes share
    sender: tuple[str, int] | None


class Told(NamedTuple):
    """A reply that is not journalled: for a gesture's sender, or for those who follow a job."""

    reply: Reply
    sender: tuple[str, int] | None = None
    job: str = ""


class Runner(Protocol):
    def run(self, work: Work, report: Report) -> Iterator[Take]: ...


def settled(request: Job, settings: Settings) -> Job:
    """With its preset applied and a seed drawn, so that the journal holds all that decides its takes."""
    values = request.model_dump(exclude_unset=True, exclude_none=True)
    values = {name: value for name, value in values.items() if value != ""}
    if "preset" in values:
        values = presets.options(values["preset"], request.name, settings.presets) | values
    if isinstance(request, Edit) and not (values.get("stem") and values.get("target")):
        raise NexttakeError("An edit needs a stem and a target; give both, or a preset that has them.")
    if isinstance(request, Variations) and request.seed is None:
        values.setdefault("seed", secrets.randbelow(FRESH_SEEDS))
    return request.checked(values)


def check_source(path: Path) -> None:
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


def prepare(request: Job, settings: Settings, first_take: int = 0) -> Work:
    """Raises if the source cannot be read or the takes have nowhere to go."""
    out = Path(request.out) if request.out else None
    if isinstance(request, FileJob):
        check_source(source := Path(request.path))
    if isinstance(request, SessionJob):  # its takes have no source to lie beside
        source = settings.takes / (destination.file_stem(request.session) + ".wav")
    if isinstance(request, Edit) and request.stem_file:
        check_source(Path(request.stem_file))
    takes = request.takes if isinstance(request, Variations) else 1
    try:
        return Work(
            request, destination.choose(request.id, source, out, request.suffixes, takes, settings.takes), first_take
        )
    except OSError as error:
        raise NexttakeError(f"Cannot write to {error.filename} ({error.strerror}); choose another folder.") from None
