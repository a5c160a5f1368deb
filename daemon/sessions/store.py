"""Sessions on disk. Imports no torch.

A session is a JSON file that lists its steps. Each step names a safetensors file, which never changes, with the notes
of that step and the state after it. So forking and rewinding write one small file, whatever the history's length.
"""

import hashlib
import os
import secrets
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from filelock import FileLock
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import SessionControls
from nexttake.bridge.settings import private
from nexttake.daemon.audio.notes import NOTE, Notes, merged, shifted
from nexttake.daemon.whole import write_whole

FORMAT = 1
Kind = Literal["heard", "stretch"]


class Step(BaseModel):
    kind: Kind
    job: str
    state: str  # a file name without its suffix
    end: float  # seconds on the session's timeline


class Record(BaseModel):
    format: int = FORMAT
    name: str
    seed: int
    controls: SessionControls = SessionControls()
    steps: list[Step] = []
    rewound: str = ""  # the job that last did so
    forked: str = ""  # the job that made it
    unheard: str = ""  # names the log of the keys that were played since the last step

    @property
    def end(self) -> float:
        return self.steps[-1].end if self.steps else 0.0

    def extended(self, kind: Kind, job: str, seconds: float) -> "Record":
        """A step of no job is made of the keys that were waiting."""
        step = Step(kind=kind, job=job, state=secrets.token_hex(12), end=self.end + seconds)
        return self.model_copy(update={"steps": [*self.steps, step], "unheard": self.unheard if job else ""})

    def ends_with(self, job: str) -> bool:
        return bool(self.steps) and self.steps[-1].job == job


def identity(name: str) -> str:
    """Names that differ only in case or in how an accent is typed are one session, on every system."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def note_arrays(notes: Notes) -> dict[str, NDArray[Any]]:
    """What every step's file holds, and `Store.notes` reads."""
    return {"notes": structured_to_unstructured(notes, np.float64)}


class State(NamedTuple):
    """A step's file."""

    path: str
    arrays: dict[str, NDArray[Any]]
    metadata: dict[str, str]  # empty if it has only notes


@contextmanager
def intact(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        raise NexttakeError(f"{path} is missing or damaged; restore it from a backup.", "failed") from None


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def state(self, step: Step) -> State:
        with intact(path := self._state_file(step)), safe_open(path, "numpy") as file:
            return State(str(path), {name: file.get_tensor(name) for name in list(file.keys())}, file.metadata() or {})

    def find(self, name: str) -> Record | None:
        return self._read(path) if (path := self._path(name)).exists() else None

    def open(self, name: str) -> Record:
        if record := self.find(name):
            return record
        raise NexttakeError(f"There is no session {name!r}; `listen` opens one, and `nexttake sessions` lists them.")

    def all(self) -> list[Record]:
        return sorted(map(self._read, self._folder.glob("*.json")), key=lambda record: identity(record.name))

    def save(self, record: Record, state: bytes | None = None) -> None:
        """`state` is that of the record's last step, if that is new."""
        with self._locked():
            if state is not None:
                write_whole(self._state_file(record.steps[-1]), state)
            write_whole(self._path(record.name), record.model_dump_json(indent=1).encode())

    def keys(self, log: str) -> bytes:
        with suppress(FileNotFoundError):  # the record is saved first
            return self._log_file(log).read_bytes()
        return b""

    def add_keys(self, log: str, start: int, rows: bytes) -> None:
        """In place of whatever a failed attempt has left after `start`."""
        with self._log_file(log).open("ab") as file:
            file.truncate(start)
            file.write(rows)
            file.flush()
            os.fsync(file.fileno())

    def drop_keys(self, log: str) -> None:
        self._log_file(log).unlink(missing_ok=True)

    def salvage(self, name: str, job: str, notes: Notes, seconds: float) -> None:
        """Adds a stretch whose state died with its worker. `notes` are timed from its start."""
        if (record := self.find(name)) and not record.ends_with(job):
            self.save(record.extended("stretch", job, seconds), save(note_arrays(shifted(notes, record.end))))

    def fork(self, record: Record, name: str, seed: int | None, job: str) -> None:
        if not (other := self.find(name)):
            seed = record.seed if seed is None else seed
            self.save(record.model_copy(update={"name": name, "seed": seed, "forked": job, "unheard": ""}))
        elif other.forked != job:  # otherwise this is a second attempt
            raise NexttakeError(f"There is a session {name!r} already; choose another name.")

    def delete(self, name: str) -> None:
        if not self._path(name).exists():
            self.open(name)
        self._path(name).unlink()
        self.sweep()

    def sweep(self) -> None:
        """Remove the states and logs that no session leads to. If any session cannot be read, nothing goes."""
        with self._locked():
            try:
                records = self.all()
            except NexttakeError:
                return
            used = {self._state_file(step) for record in records for step in record.steps}
            used |= {self._log_file(record.unheard) for record in records}
            for path in {
                path for kind in ("safetensors", "keys", "part") for path in self._folder.glob(f"*.{kind}")
            } - used:
                path.unlink(missing_ok=True)

    def notes(self, record: Record) -> Notes:
        """Everything heard and played, on the session's timeline."""
        notes = []
        for path in map(self._state_file, record.steps):
            with intact(path), safe_open(path, "numpy") as file:
                notes.append(unstructured_to_structured(file.get_tensor("notes"), NOTE))
        return merged(*notes)

    def _state_file(self, step: Step) -> Path:
        return self._folder / f"{Path(step.state).name}.safetensors"

    def _log_file(self, log: str) -> Path:
        return self._folder / f"{Path(log).name}.keys"

    def _path(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(identity(name).encode()).hexdigest()[:24]}.json"

    def _locked(self) -> FileLock:
        return FileLock(private(self._folder) / "lock")

    def _read(self, path: Path) -> Record:
        try:
            record = Record.model_validate_json(path.read_bytes())
        except ValidationError:
            cure = "upgrade nexttake, or restore it from a backup"
            raise NexttakeError(f"{path} is damaged or from a newer nexttake; {cure}.", "failed") from None
        if record.format > FORMAT:
            raise NexttakeError(f"The session {record.name!r} is from a newer nexttake; upgrade this one.", "failed")
        return record
