"""Where a job's files go. They are written under hidden names, and get new names of their own when complete."""

import hashlib
import itertools
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from nexttake.bridge.errors import NexttakeError

LONGEST_STEM = 200  # bytes, which leaves room for a number within every file system's limit


def is_writable(folder: Path) -> bool:
    """A folder marked read-only is respected even by a user who could override that."""
    return folder.is_dir() and os.access(folder, os.W_OK | os.X_OK) and bool(folder.stat().st_mode & stat.S_IWUSR)


def file_stem(name: str) -> str:
    """For a name that is any text, as a session's is."""
    return re.sub(r"[^\w -]", "_", name)


class Destination(NamedTuple):
    folder: Path
    stem: str
    suffix: str
    numbered: bool  # even the first name has a number
    job_id: str

    def draft(self, suffix: str, slot: int | str = 0) -> Path:
        job = hashlib.sha256(f"{self.job_id}/{self.stem}".encode()).hexdigest()[:16]
        return self.folder / f".nexttake-{job}-{slot}{suffix}.part"

    @contextmanager
    def writing(self, suffix: str, slot: int = 0) -> Iterator[IO[bytes]]:
        """Takes that are made side by side each have a slot."""
        self.draft(suffix, slot).unlink(missing_ok=True)
        with self.draft(suffix, slot).open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())

    def publish(self, *suffixes: str, slot: int = 0) -> list[Path]:
        """Give the drafts the first name that is free for all of them. The first draft appears last."""
        for number in itertools.count(1):
            stem = f"{self.stem}-{number}" if self.numbered or number > 1 else self.stem
            paths = [self.folder / (stem + suffix) for suffix in suffixes]
            if not any(map(os.path.lexists, paths)) and _claim(paths):
                for suffix, path in reversed(list(zip(suffixes, paths, strict=True))):
                    self.draft(suffix, slot).replace(path)
                return paths
        raise AssertionError

    def discard(self) -> None:
        for draft in self.folder.glob(self.draft("", "*").name):
            with suppress(OSError):
                draft.unlink()


def _claim(paths: list[Path]) -> bool:
    """Create all, or none. A hard link would do without this, but the exFAT of portable drives has none."""
    for count, path in enumerate(paths):
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            for claimed in paths[:count]:
                claimed.unlink()
            return False
    return True


def choose(
    job_id: str, source: Path, out: Path | None, suffixes: tuple[str, ...], takes: int, spare: Path
) -> Destination:
    """Without `out`, takes go beside their source, or to `spare` if that folder is read-only."""
    if out is None and not is_writable(source.parent):
        spare.mkdir(parents=True, exist_ok=True)
        out = spare
    if out is None or out.is_dir():
        stem = source.stem.encode()[:LONGEST_STEM].decode(errors="ignore")
        destination = Destination(out or source.parent, f"{stem}-take", suffixes[0], True, job_id)
    elif out.suffix.lower() not in suffixes:
        raise NexttakeError(f"Cannot write {out}; name a {suffixes[0]} file, or a folder that exists.")
    elif len(out.stem.encode()) > LONGEST_STEM:
        raise NexttakeError(f"The name {out.name} is too long; keep it within {LONGEST_STEM} bytes.")
    else:
        destination = Destination(out.parent, out.stem, out.suffix, takes > 1, job_id)
    if not destination.folder.is_dir():
        raise NexttakeError(f"The folder {destination.folder} does not exist; create it or choose another.")
    if not is_writable(destination.folder):
        raise NexttakeError(f"The folder {destination.folder} is not writable; choose another.")
    return destination
