"""A lane of jobs on files. A worker has one job at a time, and idle ones help with its parts."""

from collections import OrderedDict, deque
from contextlib import suppress
from typing import Any

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.service.hand import Hand
from nexttake.daemon.service.lane import Lane
from nexttake.daemon.service.ledger import Ledger, Unfinished
from nexttake.daemon.workers.links import Site
from nexttake.daemon.workers.messages import CancelJob, Offer, Part, Result


class FileLane(Lane):
    def __init__(self, name: str, site: Site, ledger: Ledger, settings: Settings) -> None:
        super().__init__(name, site, ledger, settings)
        self._queue: OrderedDict[str, Unfinished] = OrderedDict()
        self._parts: deque[Part] = deque()

    def add(self, job: Unfinished) -> None:
        self._queue[job.request.id] = job

    def waiting(self) -> list[str]:
        return list(self._queue)

    def place_of(self, job: Unfinished) -> int:
        if job.request.id not in self._queue:
            return 0
        behind = next(i for i, other in enumerate(reversed(self._queue)) if other == job.request.id)
        return self.running + len(self._queue) - 1 - behind

    def _withdraw(self, job: Unfinished) -> None:
        del self._queue[job.request.id]

    def _put_back(self, job: Unfinished) -> None:
        self.add(job)
        self._queue.move_to_end(job.request.id, last=False)

    def _deal(self) -> None:
        # A job's own worker goes first: it may still hold what the last part computed.
        for hand in sorted(self.hands.values(), key=lambda hand: not hand.jobs):
            if hand.ready and not hand.part:
                hand.part = next((part for part in self._parts if not hand.jobs or part.job in hand.jobs), None)
                if hand.part:
                    self._parts.remove(hand.part)
                    hand.post(hand.part)
                    hand.silent, hand.is_called_off = 0, False
            while hand.is_idle and self._queue and not self._ledger.is_stuck:
                self._run(hand, self._queue.popitem(last=False)[1])
        loading = sum(not (hand.ready or hand.leaving) for hand in self.hands.values())
        wanted = max(len(self._queue) + len(self._parts) - loading, 0)
        for place in [place for place in self.places() if place not in self.hands][:wanted]:
            self.hand_at(place)

    def _hear(self, hand: Hand, message: Any) -> None:
        match message:
            case Offer():
                for part in message.parts:
                    if kept := self._ledger.kept(part.job, part.name):
                        hand.post(Result(part.job, part.name, kept))
                    else:
                        self._parts.append(part)
            case Result() if hand.part:
                part, hand.part = hand.part, None
                if not hand.is_called_off:
                    self._deliver(part, message.data)
            case _:
                leads = set(hand.jobs)
                super()._hear(hand, message)
                for job_id in leads - hand.jobs:
                    hand.part = None
                    self._drop_parts(job_id)

    def _deliver(self, part: Part, data: bytes | NexttakeError) -> None:
        if isinstance(data, bytes):
            with suppress(OSError):  # the job can go on without, though not resume
                self._ledger.keep(part.job, part.name, data)
        for hand in self.hands.values():
            if part.job in hand.jobs:
                hand.post(Result(part.job, part.name, data))

    def _drop_parts(self, job_id: str) -> None:
        self._parts = deque(part for part in self._parts if part.job != job_id)
        for hand in self.hands.values():
            if hand.part and hand.part.job == job_id:
                hand.is_called_off = True
                hand.post(CancelJob(job_id))

    def _recover(self, hand: Hand, cause: str) -> None:
        for job_id in hand.jobs:
            hand.begun.add(job_id)
            self._drop_parts(job_id)
        if not hand.jobs and hand.part and not hand.is_called_off and (job := self._ledger.open(hand.part.job)):
            if error := self._ledger.blame(job, cause):
                self._deliver(hand.part, error)
            else:
                self._parts.appendleft(hand.part)
        super()._recover(hand, cause)
