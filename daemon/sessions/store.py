"""Sessions on disk. Imports no torch.

A session is a JSON file that lists its steps. Each step names a safetensors file, which never changes, with the notes
of that step and the state after it. So forking and rewinding write one small file, whatever the history's length.
"""

import hashlib
import os
import unicodedata
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import SessionControls
from nexttake.daemon.audio.notes import NO_NOTES, NOTE, Notes

FORMAT = 1


class Step(BaseModel):
    kind: Literal["heard", "stretch"]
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

    @property
    def end(self) -> float:
        return self.steps[-1].end if self.steps else 0.0


def identity(name: str) -> str:
    """Names that differ only in case or in how an accent is typed are one session, on every system."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def write_whole(path: Path, data: bytes) -> None:
    with (draft := path.with_suffix(".part")).open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def state_file(self, step: Step) -> Path:
        return self._folder / f"{Path(step.state).name}.safetensors"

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
                write_whole(self.state_file(record.steps[-1]), state)
            write_whole(self._path(record.name), record.model_dump_json(indent=1).encode())

    def fork(self, record: Record, name: str, seed: int | None = None) -> None:
        if self.find(name):
            raise NexttakeError(f"There is a session {name!r} already; choose another name.")
        self.save(record.model_copy(update={"name": name, "seed": record.seed if seed is None else seed}))

    def delete(self, name: str) -> None:
        if not self._path(name).exists():
            self.open(name)
        self._path(name).unlink()
        self.sweep()

    def sweep(self) -> None:
        """Remove the states that no session leads to. If any session cannot be read, nothing goes."""
        with self._locked():
            try:
                used = {self.state_file(step) for record in self.all() for step in record.steps}
            except NexttakeError:
                return
            for path in set(self._folder.glob("*.safetensors")) - used:
                path.unlink()

    def notes(self, record: Record) -> Notes:
        """Everything heard and played, on the session's timeline."""
        notes = [NO_NOTES]
        for path in map(self.state_file, record.steps):
            try:
                with safe_open(path, "numpy") as file:
                    notes.append(np.rec.fromarrays(file.get_tensor("notes").T, NOTE).view(np.ndarray))
            except (OSError, SafetensorError, ValueError):
                raise NexttakeError(f"{path} is missing or damaged; restore it from a backup.", "failed") from None
        return np.sort(np.concatenate(notes), order="onset")

    def _path(self, name: str) -> Path:
        return self._folder / f"{hashlib.sha256(identity(name).encode()).hexdigest()[:24]}.json"

    def _locked(self) -> FileLock:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self._folder / "lock")

    def _read(self, path: Path) -> Record:
        try:
            record = Record.model_validate_json(path.read_bytes())
        except ValidationError:
            cure = "upgrade nexttake, or restore it from a backup"
            raise NexttakeError(f"{path} is damaged or from a newer nexttake; {cure}.", "failed") from None
        if record.format > FORMAT:
            raise NexttakeError(f"The session {record.name!r} is from a newer nexttake; upgrade this one.", "failed")
        return record
