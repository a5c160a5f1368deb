"""Separations and inversions on disk, so that another take or target of a region need not repeat them."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from nexttake.bridge.settings import Settings, private


class Cache:
    """The least recently used entries go when it outgrows `limit` bytes."""

    def __init__(self, folder: Path, limit: float) -> None:
        self._folder, self._limit = folder, limit

    @classmethod
    def of(cls, settings: Settings) -> "Cache":
        return cls(settings.cache / "edits", settings.cache_gb * 1e9)

    def open(self, key: object, write: Callable[[IO[bytes]], object]) -> IO[bytes]:
        """The entry, for reading. `write` makes it if it is not there. It stays readable even if it is evicted."""
        path = self._folder / hashlib.sha256(repr(key).encode()).hexdigest()
        with suppress(FileNotFoundError):
            os.utime(path)
            return path.open("rb")
        private(self._folder)
        draft = path.with_suffix(f".{os.getpid()}")
        try:
            with draft.open("wb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        entry = path.open("rb")
        self._trim()
        return entry

    def _trim(self) -> None:
        with suppress(FileNotFoundError):  # another daemon is trimming
            entries = sorted((path.stat().st_mtime_ns, path.stat().st_size, path) for path in self._folder.iterdir())
            excess = sum(size for _, size, _ in entries) - self._limit
            for _, size, path in entries:
                if excess > 0:
                    with suppress(PermissionError):  # Windows keeps a file that is open
                        path.unlink()
                        excess -= size
