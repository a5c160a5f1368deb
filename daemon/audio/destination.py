"""Where a job's files go. They are written under hidden names, and get new names of their own when complete."""

import bisect
import errno
import hashlib
import itertools
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from nexttake.bridge.errors import NexttakeError

LONGEST_STEM = 200  # bytes, which leaves room for a number within every file system's limit

Moves = dict[Path, Path]  # from drafts to their names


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
    attempt: str  # keeps this attempt's drafts apart from those of a worker that is still on its way out

    def draft(self, suffix: str, slot: int = 0) -> Path:
        return self.folder / f"{self._prefix()}{self.attempt}-{slot}_{suffix}.part"

    def drafts(self) -> list[Path]:
        """Of every attempt."""
        return list(self.folder.glob(self._prefix() + "*"))

    @contextmanager
    def writing(self, suffix: str, slot: int = 0) -> Iterator[IO[bytes]]:
        """Each take has a slot. A draft that is not finished is removed."""
        with self.draft(suffix, slot).open("xb") as file, ExitStack() as undo:
            undo.callback(_remove, self.draft(suffix, slot))
            undo.callback(_close, file)
            yield file
            file.flush()
            os.fsync(file.fileno())
            undo.pop_all()

    def moves(self, drafts: list[Path]) -> Moves:
        """One take's drafts, each with its name: under a number that is free for all, and follows a taken one."""

        def named(number: int) -> Moves:
            stem = f"{self.stem}-{number}" if self.numbered or number > 1 else self.stem
            return {draft: self.folder / (stem + draft.stem.partition("_")[2]) for draft in drafts}

        def is_free(number: int) -> bool:
            return not any(map(os.path.lexists, named(number).values()))

        free = next(2**power for power in itertools.count() if is_free(2**power))  # thousands cost a few looks
        return named(bisect.bisect(range(free), False, free // 2 + 1, key=is_free))

    def discard(self) -> None:
        with suppress(OSError):
            for draft in self.drafts():
                _remove(draft)

    def _prefix(self) -> str:
        return f".nexttake-{hashlib.sha256(f'{self.job_id}/{self.stem}'.encode()).hexdigest()[:16]}-"


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # the disk is full
        file.close()


def _rename(old: Path, new: Path) -> None:
    """Never onto another file. If it is cut short, it can be repeated."""
    try:
        os.link(old, new)
    except OSError:
        if not os.path.lexists(new):  # the exFAT of portable drives has no hard links
            old.rename(new)
            return
        if not os.path.samestat(old.lstat(), new.lstat()):
            raise FileExistsError(errno.EEXIST, "The name is taken", str(new)) from None
    old.unlink()


def publish(moves: Moves) -> None:
    """All or none. The first draft appears last."""
    with ExitStack() as undo:
        for draft, path in reversed(moves.items()):
            _rename(draft, path)
            undo.callback(_rename, path, draft)
        undo.pop_all()


def choose(
    job_id: str, source: Path, out: Path | None, suffixes: tuple[str, ...], takes: int, spare: Path
) -> Destination:
    """Without `out`, takes go beside their source, or to `spare` if that folder is read-only."""
    attempt = secrets.token_hex(4)
    if out is None and not is_writable(source.parent):
        spare.mkdir(parents=True, exist_ok=True)
        out = spare
    if out is None or out.is_dir():
        stem = source.stem.encode()[:LONGEST_STEM].decode(errors="ignore")
        destination = Destination(out or source.parent, f"{stem}-take", suffixes[0], True, job_id, attempt)
    elif out.suffix.lower() not in suffixes:
        raise NexttakeError(f"Cannot write {out}; name a {suffixes[0]} file, or a folder that exists.")
    elif len(out.stem.encode()) > LONGEST_STEM:
        raise NexttakeError(f"The name {out.name} is too long; keep it within {LONGEST_STEM} bytes.")
    else:
        destination = Destination(out.parent, out.stem, out.suffix, takes > 1, job_id, attempt)
    if not destination.folder.is_dir():
        raise NexttakeError(f"The folder {destination.folder} does not exist; create it or choose another.")
    if not is_writable(destination.folder):
        raise NexttakeError(f"The folder {destination.folder} is not writable; choose another.")
    return destination
