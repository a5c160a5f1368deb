"""The job journal: what was asked and what was answered, in SQLite. A job is here before it is accepted."""

import json
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import JOBS, REPLIES, Done, Error, Job, Reply, Take

Address = tuple[str, int]
JobState = Literal["queued", "running", "done", "cancelled", "failed"]

# Entry n takes a journal from format n to n + 1. Released entries never change.
MIGRATIONS = [
    """
    CREATE TABLE jobs (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        kind TEXT NOT NULL,
        asked TEXT NOT NULL,
        settled TEXT NOT NULL,
        host TEXT NOT NULL,
        port INTEGER NOT NULL,
        state TEXT NOT NULL,
        accepted REAL NOT NULL
    );
    CREATE INDEX unfinished ON jobs (number) WHERE state IN ('queued', 'running');
    CREATE TABLE replies (number INTEGER PRIMARY KEY, job TEXT NOT NULL, kind TEXT NOT NULL, fields TEXT NOT NULL);
    CREATE INDEX replies_by_job ON replies (job);
    """
]


class Entry(NamedTuple):
    asked: dict[str, Any]  # as the client sent it, to tell a repeat from another request with the same id
    request: Job
    sender: Address
    state: JobState
    accepted: float


def as_asked(request: Job) -> dict[str, Any]:
    return request.model_dump(exclude_unset=True, exclude_none=True, exclude={"reply"})


class Journal:
    def __init__(self, path: Path) -> None:
        try:
            self._db = sqlite3.connect(path)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                raise NexttakeError(f"{path} was written by a newer nexttake; upgrade this one.", "failed")
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
        except sqlite3.DatabaseError as error:
            raise NexttakeError(f"Cannot open {path} ({error}); move it away to start afresh.", "failed") from None

    def close(self) -> None:
        self._db.close()

    def add(self, asked: Job, settled: Job, sender: Address, state: JobState) -> None:
        row = (
            asked.id,
            asked.name,
            json.dumps(as_asked(asked)),
            settled.model_dump_json(),
            *sender,
            state,
            time.time(),
        )
        with self._db:
            self._db.execute("INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def mark(self, job_id: str, state: JobState) -> None:
        with self._db:
            self._db.execute("UPDATE jobs SET state = ? WHERE id = ? AND state != ?", (state, job_id, state))

    def note(self, reply: Take | Done | Error) -> None:
        """Keep a reply. A final one ends its job in the same transaction."""
        row = (reply.id, reply.name, reply.model_dump_json(exclude_none=True))
        with self._db:
            self._db.execute("INSERT INTO replies VALUES (NULL, ?, ?, ?)", row)
            if isinstance(reply, Error):
                self.mark(reply.id, "cancelled" if reply.code == "cancelled" else "failed")
            elif isinstance(reply, Done):
                self.mark(reply.id, "done")

    def replies(self, job_id: str) -> list[Reply]:
        rows = self._db.execute("SELECT kind, fields FROM replies WHERE job = ? ORDER BY number", (job_id,))
        return [REPLIES[kind].model_validate_json(fields) for kind, fields in rows]

    def find(self, job_id: str) -> Entry | None:
        return next(self._select("WHERE id = ?", job_id), None)

    def unfinished(self) -> list[Entry]:
        return list(self._select("WHERE state IN ('queued', 'running') ORDER BY number"))

    def latest(self, count: int) -> list[Entry]:
        """Oldest first."""
        return list(self._select("ORDER BY number DESC LIMIT ?", count))[::-1]

    def _select(self, condition: str, *values: object) -> Iterator[Entry]:
        query = f"SELECT kind, asked, settled, host, port, state, accepted FROM jobs {condition}"
        for kind, asked, settled, host, port, state, accepted in self._db.execute(query, values).fetchall():
            yield Entry(json.loads(asked), JOBS[kind].model_validate_json(settled), (host, port), state, accepted)
