"""The unfinished jobs, and the promise that each ends exactly once.

No reply is sent before the journal has it, and no take gets its name before the journal has that name. So whenever the
daemon is killed, the journal says what is left to do.
"""

import hashlib
import logging
import os
import shutil
import sqlite3
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nexttake.bridge.errors import NexttakeError, from_os
from nexttake.bridge.protocol import Accepted, Done, Error, Job, Play, Progress, Reply, Take
from nexttake.bridge.settings import Settings, private
from nexttake.daemon.audio import destination, recorder
from nexttake.daemon.audio.destination import Destination
from nexttake.daemon.service.journal import Journal
from nexttake.daemon.sessions.store import Store
from nexttake.daemon.whole import write_whole
from nexttake.daemon.workers import sources
from nexttake.daemon.workers.messages import Address, Told, cancelled
from nexttake.daemon.workers.work import FILE_KEYS, Work, destination_of

MOST_LISTENERS, MOST_DEATHS, TIMED = 16, 2, 1000
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Unfinished:
    request: Job
    sources: sources.Stamps
    listeners: deque[Address]
    accepted: float = field(default_factory=time.time)
    begun: float = 0
    spent: float = 0  # seconds in its last worker
    takes: int = 0
    deaths: int = 0
    destination: Destination | None = None  # of its latest attempt
    progress: Progress | None = None
    is_repeated: bool = False  # so its worker may draft takes that an earlier attempt has published
    cancelled: bool = False
    is_ending: bool = False  # its last reply waits for the journal


class Ledger:
    def __init__(self, settings: Settings, journal: Journal, send: Callable[[Reply, Address], None]) -> None:
        self._settings, self._journal, self._send = settings, journal, send
        self._parts = settings.home / "parts"
        self._unwritten: deque[Take | Done | Error] = deque()
        self.jobs: dict[str, Unfinished] = {}
        self.latencies: dict[str, deque[tuple[float, float, float]]] = defaultdict(lambda: deque(maxlen=TIMED))

    @property
    def is_stuck(self) -> bool:
        """The journal cannot be written, so nothing new must start."""
        return bool(self._unwritten)

    def open(self, job_id: str) -> Unfinished | None:
        return job if (job := self.jobs.get(job_id)) and not job.is_ending else None

    def recover(self) -> list[Unfinished]:
        """What the last daemon left, and is to go on."""
        for entry in self._journal.unfinished():
            job_id, listeners = entry.request.id, deque([entry.sender], MOST_LISTENERS)
            job = self.jobs[job_id] = Unfinished(entry.request, entry.sources, listeners, entry.accepted)
            with suppress(NexttakeError):
                job.destination = destination_of(job.request, self._settings)
            job.takes, job.deaths = len(self._journal.replies(job_id)), entry.deaths
            if moves := {old: new for old, new in self._journal.last_moves(job_id).items() if os.path.lexists(old)}:
                try:
                    destination.publish(moves)
                    self._send(self._journal.replies(job_id)[-1], entry.sender)
                except OSError:  # the take is made again
                    job.takes -= 1
                    self._journal.retract(job_id, job.takes)
            if isinstance(job.request, Play):
                self._salvage(job, job.request.session, "The daemon stopped")
        for folder in set(self._parts.glob("*")) - set(map(self._folder, self.jobs)):
            shutil.rmtree(folder, ignore_errors=True)
        return [job for job in self.jobs.values() if not job.is_ending]

    def accept(self, asked: Job, request: Job, stamps: sources.Stamps, sender: Address) -> Unfinished:
        try:
            self._journal.add(asked, request, sender, stamps)
        except sqlite3.OperationalError as error:
            raise NexttakeError(f"Cannot write {self._settings.journal} ({error}); check the disk.", "failed") from None
        log.info("Job %r: accepted %s", request.id, request.name)
        self.jobs[request.id] = Unfinished(request, stamps, deque([sender], MOST_LISTENERS))
        return self.jobs[request.id]

    def repeat(self, job_id: str, sender: Address, place: int, stage: str) -> None:
        job = self.jobs.get(job_id)
        for reply in [Accepted(id=job_id, place=place), *self._journal.replies(job_id)[: job.takes if job else None]]:
            self._send(reply, sender)
        if job:
            if sender not in job.listeners:
                job.listeners.append(sender)
            waiting = Progress(id=job_id, fraction=0, stage="disk full" if self.is_stuck else stage)
            self._send(job.progress if job.progress and not self.is_stuck else waiting, sender)

    def begin(self, job: Unfinished) -> Work | None:
        """An attempt. None if the job has failed instead."""
        try:
            if job.destination:
                job.destination.discard()
                job.is_repeated = True
            sources.check_unchanged(job.sources)
            job.destination = destination_of(job.request, self._settings)
        except NexttakeError as error:
            self.tell(Error.of(job.request.id, error))
            return None
        job.begun = job.begun or time.time()
        self._journal.mark(job.request.id, "running", job.deaths)
        return Work(job.request, job.destination, job.takes, job.sources)

    def blame(self, job: Unfinished, cause: str) -> NexttakeError | None:
        """For a worker's death. Returns the job's error if it is not to be tried again."""
        job.deaths += 1
        self._journal.mark(job.request.id, "running", job.deaths)
        cure = "close other programs, or choose less audio, in case memory ran out"
        return NexttakeError(f"The worker {cause} again; {cure}.", "failed") if job.deaths >= MOST_DEATHS else None

    def survives(self, job: Unfinished, cause: str, to_blame: bool) -> bool:
        """The death of its worker. If it does not, it ends here."""
        if isinstance(job.request, Play):
            self._salvage(job, job.request.session, f"The worker {cause}")
        elif error := cancelled() if job.cancelled else to_blame and self.blame(job, cause):
            self.tell(Error.of(job.request.id, error))
        else:
            job.progress = None
            self._journal.mark(job.request.id, "queued", job.deaths)
        return self.open(job.request.id) is not None

    def park(self) -> None:
        for job in self.jobs.values():
            if job.begun:
                self._journal.mark(job.request.id, "queued", job.deaths)
            if job.begun and job.destination and not isinstance(job.request, Play):
                job.destination.discard()

    def keep(self, job_id: str, name: str, result: bytes) -> None:
        if self.open(job_id):
            write_whole(private(private(self._parts) / self._folder(job_id).name) / name, result)

    def kept(self, job_id: str, name: str) -> bytes | None:
        with suppress(OSError):
            return (self._folder(job_id) / name).read_bytes()
        return None

    def pass_on(self, told: Told) -> None:
        for listener in job.listeners if (job := self.jobs.get(told.job)) else filter(None, [told.sender]):
            self._send(told.reply, listener)

    def tell(self, reply: Progress | Take | Done | Error) -> None:
        if not (job := self.open(reply.id)):
            return
        if isinstance(reply, Progress):
            job.progress = reply
            self.pass_on(Told(reply, job=reply.id))
        else:
            job.is_ending = not isinstance(reply, Take)
            self._unwritten.append(reply)
            self.write()

    def write(self) -> None:
        """While the disk is full, replies wait, and this is to be called again."""
        with suppress(sqlite3.OperationalError):
            while self._unwritten:
                if job := self.jobs.get(self._unwritten[0].id):
                    self._settle(job, self._unwritten[0])
                self._unwritten.popleft()

    def _settle(self, job: Unfinished, reply: Take | Done | Error) -> None:
        if isinstance(reply, Take):
            reply = self._published(job, reply)
        if not isinstance(reply, Take):
            if job.destination and (isinstance(reply, Error) or job.is_repeated):
                job.destination.discard()
            self._journal.note(reply, job.takes, {})
            shutil.rmtree(self._folder(reply.id), ignore_errors=True)
            del self.jobs[reply.id]
        if isinstance(reply, Done):
            self.latencies[job.request.name].append((job.begun - job.accepted, time.time() - job.begun, job.spent))
        for listener in job.listeners:
            self._send(reply, listener)
        log.info("Job %r: %s %s", reply.id, reply.name, reply.model_dump_json(exclude={"id"}, exclude_none=True))

    def _published(self, job: Unfinished, drafted: Take) -> Take | Error:
        assert job.destination
        drafts = {key: Path(path) for key in FILE_KEYS if (path := getattr(drafted, key))}
        while True:
            moves = job.destination.moves(list(drafts.values()))
            take = drafted.model_copy(update={key: str(moves[draft]) for key, draft in drafts.items()})
            self._journal.note(take, job.takes, moves)
            try:
                destination.publish(moves)
            except FileExistsError:  # another program has just taken the name
                continue
            except OSError as error:
                return Error.of(take.id, from_os(error))
            job.takes += 1
            return take

    def _salvage(self, job: Unfinished, session: str, cause: str) -> None:
        """A loudspeaker must not start again by itself, so the job ends with what it has played."""
        job_id = job.request.id
        has_take = job.takes or any(reply.id == job_id for reply in self._unwritten)
        if not has_take and job.destination and (left := recorder.salvaged(job.destination)):
            if len(left.notes):
                with suppress(OSError, NexttakeError):  # the take goes alone
                    Store(self._settings.sessions).salvage(session, job_id, left.notes, left.seconds)
            files = {key: str(path) for key, path in left.files.items()}
            self.tell(Take.model_validate({"id": job_id, "index": 0} | files))
        self.tell(Error(id=job_id, code="failed", message=f"{cause} while the session played; play it again."))

    def _folder(self, job_id: str) -> Path:
        return self._parts / hashlib.sha256(job_id.encode()).hexdigest()[:32]
