"""The job journal: what was asked and what was answered, in SQLite. A job is here before it is accepted."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import JOBS, REPLIES, Done, Error, Job, Reply, Take
from nexttake.bridge.settings import private_file
from nexttake.daemon.workers.messages import Address

PRUNING = 64  # jobs between two prunings
RETRACT = "DELETE FROM replies WHERE number IN (SELECT number FROM replies WHERE job = ? ORDER BY 1 LIMIT -1 OFFSET ?)"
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
    """,
    """
    ALTER TABLE jobs ADD COLUMN sources TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE jobs ADD COLUMN deaths INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE replies ADD COLUMN moves TEXT NOT NULL DEFAULT '{}';
    """,
]


class Entry(NamedTuple):
    asked: dict[str, Any]  # as the client sent it, to tell a repeat from another request with the same id
    request: Job
    sender: Address
    state: JobState
    accepted: float
    sources: dict[str, tuple[int, int]]
    deaths: int  # of workers that ran it


def as_asked(request: Job) -> dict[str, Any]:
    return request.model_dump(exclude_unset=True, exclude_none=True, exclude={"reply"})


class Journal:
    def __init__(self, path: Path, keep: int | None = None) -> None:
        """As new jobs come, ended ones before the latest `keep` are forgotten."""
        self._keep = keep
        try:
            self._db = sqlite3.connect(private_file(path))
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                raise NexttakeError(f"{path} was written by a newer nexttake; upgrade this one.", "failed")
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            for number, script in enumerate(MIGRATIONS[version:], version + 1):
                self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
        except sqlite3.OperationalError as error:
            raise NexttakeError(f"Cannot open {path} ({error}); check the disk and the folder.", "failed") from None
        except sqlite3.DatabaseError as error:
            raise NexttakeError(f"Cannot open {path} ({error}); move it away to start afresh.", "failed") from None

    def close(self) -> None:
        self._db.close()

    def add(self, asked: Job, settled: Job, sender: Address, sources: dict[str, tuple[int, int]]) -> None:
        request = asked.id, asked.name, json.dumps(as_asked(asked)), settled.model_dump_json()
        row = *request, *sender, time.time(), json.dumps(sources)
        with self._db:
            number = self._db.execute(
                "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, 'queued', ?, ?, 0)", row
            ).lastrowid
            if number and self._keep and not number % PRUNING:
                old = "FROM jobs WHERE number <= ? AND state NOT IN ('queued', 'running')"
                self._db.execute(f"DELETE FROM replies WHERE job IN (SELECT id {old})", (number - self._keep,))
                self._db.execute(f"DELETE {old}", (number - self._keep,))

    def mark(self, job_id: str, state: Literal["queued", "running"], deaths: int) -> None:
        """No promise rests on this, so it neither waits for the disk nor fails with it."""
        self._db.execute("PRAGMA synchronous = NORMAL")
        with suppress(sqlite3.OperationalError), self._db:
            unfinished = "id = ? AND state IN ('queued', 'running')"
            self._db.execute(f"UPDATE jobs SET state = ?, deaths = ? WHERE {unfinished}", (state, deaths, job_id))
        self._db.execute("PRAGMA synchronous = FULL")

    def note(self, reply: Take | Done | Error, after: int, moves: dict[Path, Path]) -> None:
        """Keep a reply after so many takes; a take with the renames that will publish it. A final one ends its job."""
        renames = json.dumps({str(old): str(new) for old, new in moves.items()})
        row = reply.id, reply.name, reply.model_dump_json(exclude_none=True), renames
        with self._db:
            self._db.execute(RETRACT, (reply.id, after))
            self._db.execute("INSERT INTO replies VALUES (NULL, ?, ?, ?, ?)", row)
            if not isinstance(reply, Take):
                state = "done" if isinstance(reply, Done) else "cancelled" if reply.code == "cancelled" else "failed"
                self._db.execute("UPDATE jobs SET state = ? WHERE id = ?", (state, reply.id))

    def retract(self, job_id: str, after: int) -> None:
        """A take that could not be published."""
        with self._db:
            self._db.execute(RETRACT, (job_id, after))

    def last_moves(self, job_id: str) -> dict[Path, Path]:
        query = "SELECT moves FROM replies WHERE job = ? ORDER BY number DESC LIMIT 1"
        (moves,) = self._db.execute(query, (job_id,)).fetchone() or ("{}",)
        return {Path(old): Path(new) for old, new in json.loads(moves).items()}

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
        query = f"SELECT kind, asked, settled, host, port, state, accepted, sources, deaths FROM jobs {condition}"
        for row in self._db.execute(query, values).fetchall():
            kind, asked, settled, host, port, state, accepted, sources, deaths = row
            stamps = {path: tuple(stamp) for path, stamp in json.loads(sources).items()}
            request = JOBS[kind].model_validate_json(settled)
            yield Entry(json.loads(asked), request, (host, port), state, accepted, stamps, deaths)
