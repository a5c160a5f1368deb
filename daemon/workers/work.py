"""What the daemon hands to a worker, and the small interface by which a worker knows its engine."""

import json
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from nexttake import presets
from nexttake.bridge import VERSION
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Edit, FileJob, Job, Take, Variations
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio import destination
from nexttake.daemon.audio.destination import Destination
from nexttake.daemon.crew import Crew
from nexttake.daemon.workers.sources import Stamps

FRESH_SEEDS = 1_000_000  # short enough to type, and exact in a 32-bit float
FILE_KEYS = ("path", "midi", "part")  # of a take

# Called with the job's fraction done and its stage, at least once a block. Raises if the job is to stop.
Report = Callable[[float, str], None]


class Work(NamedTuple):
    request: Job  # settled: it holds its preset's options and its seed
    destination: Destination
    first_take: int  # those before it were finished by an earlier attempt
    sources: Stamps  # to be compared once the files have been read
    hands: int = 1  # workers that can share it

    def record(self, seed: int | None = None) -> str:
        """What makes this take again, as ASCII JSON. Takes get passed around, so it names no folder."""
        left_out = {"id", "out", "reply", "takes", "preset"}
        values = json.loads(self.request.model_dump_json(exclude=left_out, exclude_none=True))  # as the journal has it
        values |= {key: Path(values[key]).name for key in ("path", "stem_file") if key in values}
        values |= {} if seed is None else {"seed": seed}
        return json.dumps({"nexttake": VERSION, "request": self.request.name} | values)

    def drafted(self, index: int, slot: int, suffixes: dict[str, str], **details: object) -> Take:
        """A take that names its drafts, by the reply's keys. The daemon gives them their lasting names."""
        files = {key: str(self.destination.draft(suffix, slot)) for key, suffix in suffixes.items()}
        return Take.model_validate({"id": self.request.id, "index": index} | files | details)


class Runner(Protocol):
    def run(self, work: Work, report: Report, crew: Crew) -> Iterator[Take]: ...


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


def destination_of(request: Job, settings: Settings) -> Destination:
    """Raises if the takes have nowhere to go."""
    if session := getattr(request, "session", ""):  # its takes have no source to lie beside
        source = settings.takes / (destination.file_stem(session) + ".wav")
    else:
        assert isinstance(request, FileJob)
        source = Path(request.path)
    out, takes = Path(request.out) if request.out else None, getattr(request, "takes", 1)
    try:
        return destination.choose(request.id, source, out, request.suffixes, takes, settings.takes)
    except OSError as error:
        raise NexttakeError(f"Cannot write to {error.filename} ({error.strerror}); choose another folder.") from None
