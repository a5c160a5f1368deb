"""Turns packets into jobs and replies. It never waits for an engine, so it always answers at once."""

import asyncio
import logging
import os
import sqlite3
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from nexttake import presets
from nexttake.bridge import VERSION, osc, protocol
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Done, Error, Job, Progress, Reply, Request, Take
from nexttake.bridge.settings import Settings
from nexttake.daemon.service.journal import Address, Journal, as_asked
from nexttake.daemon.service.lane import Lane
from nexttake.daemon.service.work import Stamped, Told, prepare, settled
from nexttake.daemon.service.worker import CancelJob, cancelled

RUNNERS = {
    "live": "nexttake.daemon.sessions.host:Sessions",
    "piano": "nexttake.daemon.service.piano_jobs:PianoJobs",
    "edit": "nexttake.daemon.service.edit_jobs:EditJobs",
}
MOST_QUEUED, MOST_LISTENERS = 10_000, 16
log = logging.getLogger(__name__)


def lane_for(request: protocol.Job) -> str:
    if isinstance(request, protocol.SessionJob):
        return "live"
    return "edit" if isinstance(request, protocol.Edit) else "piano"


@dataclass
class Unfinished:
    request: Job
    listeners: deque[Address] = field(default_factory=lambda: deque(maxlen=MOST_LISTENERS))
    takes: int = 0
    progress: Progress | None = None


class Dispatcher:
    def __init__(self, settings: Settings, journal: Journal, send: Callable[[bytes, Address], None]) -> None:
        self._settings, self._journal, self._transmit = settings, journal, send
        self._lanes = {
            name: Lane(runner, settings, self._answer, partial(self._advance, name)) for name, runner in RUNNERS.items()
        }
        self._queues: dict[str, dict[str, Unfinished]] = {
            name: {} for name in RUNNERS
        }  # by id; the first may be running
        self._pings: deque[Address] = deque(maxlen=MOST_LISTENERS)
        self.stopping = asyncio.Event()

    def start(self) -> None:
        for entry in self._journal.unfinished():
            job = self._enqueue(entry.request, entry.sender)
            job.takes = len(self._journal.replies(entry.request.id))
            if isinstance(entry.request, protocol.Play):  # a loudspeaker must not start by itself
                stopped = NexttakeError("The daemon stopped while the session played; play it again.", "failed")
                self._answer(Error.of(entry.request.id, stopped))
        # The piano lane starts unasked: it finds out the device, and the first take need not wait for it.
        self._lanes["piano"].start()
        for name in self._lanes:
            self._advance(name)

    async def stop(self) -> None:
        await asyncio.gather(*(lane.stop() for lane in self._lanes.values()))
        for lane in self._queues.values():
            for job_id in lane:
                self._journal.mark(job_id, "queued")

    def receive(self, packet: bytes, sender: Address) -> None:
        for raw in osc.unpack(packet):
            if raw.address.removeprefix(protocol.PREFIX) in protocol.REPLIES:
                continue  # answering a reply could go on for ever
            try:
                request = osc.parse(raw, protocol.REQUESTS)
                self._handle(request, (sender[0], request.reply or sender[1]))
            except NexttakeError as error:
                job_id, port = osc.salvage(raw)
                log.info("Refused %r %r: %s", raw.address[:80], job_id, error.message)
                self._send(Error.of(job_id, error), (sender[0], port or sender[1]))

    def _handle(self, request: Request, sender: Address) -> None:
        match request:
            case Job():
                self._submit(request, sender)
            case protocol.Gesture():
                self._lanes["live"].post(Stamped(request, time.monotonic(), sender))
            case protocol.Repeat():
                self._repeat(request.id, sender)
            case protocol.Cancel():
                self._repeat(request.id, sender)
                self._cancel(request.id)
            case protocol.ListPresets():
                for preset in presets.listing(self._settings.presets):
                    self._send(preset, sender)
            case protocol.Ping():
                self._pings.append(sender)
                self._pong()
            case protocol.Status() | protocol.Stop():
                running = sum(len(lane.running) for lane in self._lanes.values())
                queued, device = (
                    sum(map(len, self._queues.values())) - running,
                    self._lanes["piano"].device or "starting",
                )
                state = protocol.State(version=VERSION, device=device, pid=os.getpid(), running=running, queued=queued)
                self._send(state, sender)
                if isinstance(request, protocol.Stop):
                    self.stopping.set()

    def _submit(self, asked: Job, sender: Address) -> None:
        if entry := self._journal.find(asked.id):
            if (entry.request.name, entry.asked) != (asked.name, as_asked(asked)):
                raise NexttakeError(f"The id {asked.id!r} belongs to another request; choose a new one.")
            self._repeat(asked.id, sender)
            return
        name = lane_for(asked)
        if len(self._queues[name]) >= MOST_QUEUED:
            raise NexttakeError(f"{MOST_QUEUED} jobs are waiting; send this one again later.", "busy")
        request = settled(asked, self._settings)
        prepare(request, self._settings)
        idle = self._lanes[name].ready and not self._queues[name]
        try:
            self._journal.add(asked, request, sender, "running" if idle else "queued")
        except sqlite3.OperationalError as error:
            raise NexttakeError(f"Cannot write {self._settings.journal} ({error}); check the disk.", "failed") from None
        log.info("Accepted %s %r", request.name, request.id)
        self._send(protocol.Accepted(id=request.id, place=len(self._queues[name]) * (name != "live")), sender)
        self._enqueue(request, sender)
        self._advance(name)

    def _enqueue(self, request: Job, sender: Address) -> Unfinished:
        job = self._queues[lane_for(request)][request.id] = Unfinished(request)
        job.listeners.append(sender)
        return job

    def _lane_of(self, job_id: str) -> str | None:
        return next((name for name, queue in self._queues.items() if job_id in queue), None)

    def _repeat(self, job_id: str, sender: Address) -> None:
        name = self._lane_of(job_id)
        if not name and not self._journal.find(job_id):
            raise NexttakeError(f"There is no job {job_id!r}; `nexttake jobs` lists them.", "unknown")
        place = list(self._queues[name]).index(job_id) if name and name != "live" else 0
        for reply in [protocol.Accepted(id=job_id, place=place), *self._journal.replies(job_id)]:
            self._send(reply, sender)
        if name:
            job = self._queues[name][job_id]
            if sender not in job.listeners:
                job.listeners.append(sender)
            waiting = Progress(id=job_id, fraction=0, stage="queued" if self._lanes[name].ready else "loading")
            self._send(job.progress or waiting, sender)

    def _cancel(self, job_id: str) -> None:
        if name := self._lane_of(job_id):
            lane = self._lanes[name]
            if job_id in lane.running:  # the worker answers, so that a take that it has just finished is announced
                lane.post(CancelJob(job_id))
            else:
                self._answer(Error.of(job_id, cancelled()))

    def _advance(self, name: str, fault: NexttakeError | None = None) -> None:
        """Give the lane its next job if it is free. With `fault` it could not load, and the waiting jobs fail."""
        lane, queue = self._lanes[name], self._queues[name]
        self._pong()
        # The live lane takes all its jobs at once, so that they keep their order among the notes and controls.
        while len(queue) > len(lane.running) and (name == "live" or not lane.running):
            job = next(job for job_id, job in queue.items() if job_id not in lane.running)
            try:
                if fault:
                    raise fault
                if not lane.ready and name != "live":
                    lane.start()
                    return
                lane.run(prepare(job.request, self._settings, job.takes))
                self._journal.mark(job.request.id, "running")
            except NexttakeError as error:
                self._answer(Error.of(job.request.id, error))

    def _answer(self, reply: Progress | Take | Done | Error | Told) -> None:
        if isinstance(reply, Told):
            job = self._queues["live"].get(reply.job)
            for listener in job.listeners if job else filter(None, [reply.sender]):
                self._send(reply.reply, listener)
            return
        queue = self._queues[self._lane_of(reply.id) or ""]
        job = queue.pop(reply.id) if isinstance(reply, Done | Error) else queue[reply.id]
        if isinstance(reply, Progress):
            job.progress = reply
        else:
            job.takes += isinstance(reply, Take)
            log.info("%r", reply)
            try:
                self._journal.note(reply)
            except sqlite3.OperationalError:  # a full disk must not keep the news from the client as well
                log.exception("Cannot write the journal")
        for listener in job.listeners:
            self._send(reply, listener)

    def _pong(self) -> None:
        while self._pings and (device := self._lanes["piano"].device):
            self._send(protocol.Pong(version=VERSION, device=device), self._pings.popleft())

    def _send(self, reply: Reply, receiver: Address) -> None:
        self._transmit(osc.pack(reply), receiver)
