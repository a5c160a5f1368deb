"""Turns requests into jobs and replies. It never waits for an engine, so it always answers at once."""

import asyncio
import json
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from nexttake import presets
from nexttake.bridge import VERSION, protocol
from nexttake.bridge.errors import NexttakeError, from_os
from nexttake.bridge.protocol import Job, Reply, Request
from nexttake.bridge.settings import Settings
from nexttake.daemon.service import status
from nexttake.daemon.service.access import Access
from nexttake.daemon.service.file_lane import FileLane
from nexttake.daemon.service.journal import Journal, as_asked
from nexttake.daemon.service.lane import Lane
from nexttake.daemon.service.ledger import MOST_LISTENERS, Ledger
from nexttake.daemon.service.live_lane import LiveLane
from nexttake.daemon.workers import sources
from nexttake.daemon.workers.links import Site
from nexttake.daemon.workers.messages import Address, Stamped
from nexttake.daemon.workers.work import destination_of, settled

MOST_QUEUED = 10_000
TICK = 0.25  # seconds


class Dispatcher:
    def __init__(
        self, settings: Settings, journal: Journal, site: Site, access: Access, send: Callable[[Reply, Address], None]
    ) -> None:
        self._settings, self._journal, self._access, self._send = settings, journal, access, send
        self._ledger = Ledger(settings, journal, send)
        self._piano, self._edit = (FileLane(name, site, self._ledger, settings) for name in ("piano", "edit"))
        self._live = LiveLane("live", site, self._ledger, settings)
        self._lanes: list[Lane] = [self._piano, self._edit, self._live]
        for lane in self._lanes:
            lane.on_change = self._advance
        self._pings: deque[Address] = deque(maxlen=MOST_LISTENERS)
        self._draining = False
        self.stopping = asyncio.Event()

    def start(self) -> None:
        for job in self._ledger.recover():
            self._lane_for(job.request).add(job)
        self._advance()

    async def run(self) -> None:
        """Until it is told to stop, and the workers have gone."""
        ticking = asyncio.create_task(self._tick())
        await self.stopping.wait()
        await asyncio.gather(*(lane.stop() for lane in self._lanes))
        ticking.cancel()
        self._ledger.park()

    def handle(self, request: Request, sender: Address, arrived: float) -> None:
        self._access.check(request, sender, request.paths())
        match request:
            case Job():
                try:
                    self._submit(request, sender)
                except OSError as error:
                    raise from_os(error) from None
            case protocol.Gesture():
                self._live.gesture(Stamped(request, arrived, sender))
            case protocol.Repeat() | protocol.Cancel():
                if not (entry := self._journal.find(request.id)):
                    raise NexttakeError(f"There is no job {request.id!r}; `nexttake jobs` lists them.", "unknown")
                self._access.check(request, sender, entry.request.paths())
                self._repeat(entry.request, sender)
                if isinstance(request, protocol.Cancel):
                    self._lane_for(entry.request).cancel(request.id)
            case protocol.ListPresets():
                for preset in presets.listing(self._settings.presets):
                    self._send(preset, sender)
            case protocol.Ping():
                self._pings.append(sender)
                self._pong()
            case protocol.Status():
                self._send(self._state(bool(request.details)), sender)
            case protocol.Stop():
                self._send(self._state(False), sender)
                self._draining = True
                self._live.end_playing()
                if not request.drain:
                    self.stopping.set()

    def _lane_for(self, request: Job) -> Lane:
        if isinstance(request, protocol.SessionJob):
            return self._live
        return self._edit if isinstance(request, protocol.Edit) else self._piano

    def _submit(self, asked: Job, sender: Address) -> None:
        if entry := self._journal.find(asked.id):
            if (entry.request.name, entry.asked) != (asked.name, as_asked(asked)):
                raise NexttakeError(f"The id {asked.id!r} belongs to another request; choose a new one.")
            self._repeat(entry.request, sender)
            return
        if self._draining:
            raise NexttakeError("The daemon is stopping; send this again when it has been restarted.", "busy")
        if len(self._ledger.jobs) >= MOST_QUEUED:
            raise NexttakeError(f"{MOST_QUEUED} jobs are waiting; send this one again later.", "busy")
        request = settled(asked, self._settings)
        self._access.check(asked, sender, request.paths())  # a preset may name a file too
        stamps = sources.stamped(request)
        sources.check_limits(request)
        destination_of(request, self._settings)
        if isinstance(request, protocol.SessionJob):
            self._live.check_room(request.session)
        lane, job = self._lane_for(request), self._ledger.accept(asked, request, stamps, sender)
        lane.add(job)
        self._send(protocol.Accepted(id=request.id, place=lane.place_of(job)), sender)
        lane.advance()

    def _repeat(self, request: Job, sender: Address) -> None:
        lane, job = self._lane_for(request), self._ledger.open(request.id)
        stage = "queued" if any(hand.ready for hand in lane.hands.values()) else "loading"
        self._ledger.repeat(request.id, sender, lane.place_of(job) if job else 0, stage)

    def _state(self, details: bool) -> protocol.State:
        running = sum(lane.running for lane in self._lanes)
        return protocol.State(
            version=VERSION,
            device=self._piano.device or "starting",
            pid=os.getpid(),
            running=running,
            queued=max(len(self._ledger.jobs) - running, 0),
            details=json.dumps(status.details(self._lanes, self._ledger, len(self._live.seats))) if details else None,
        )

    def _advance(self) -> None:
        # The piano lane starts unasked: it finds out the device, and the first take need not wait for it.
        if not (self._piano.device or self._piano.hands or self.stopping.is_set()):
            for place in self._piano.places()[:1]:
                self._piano.hand_at(place)
        for lane in self._lanes:
            lane.advance()
        self._pong()

    def _pong(self) -> None:
        while self._pings and self._piano.device:
            self._send(protocol.Pong(version=VERSION, device=self._piano.device), self._pings.popleft())

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            with suppress(OSError):  # no process can be started just now
                self._ledger.write()
                for lane in self._lanes:
                    lane.tick(TICK)
                self._advance()
            if self._draining and not self._ledger.jobs:
                self.stopping.set()
