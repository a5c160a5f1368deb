"""What all lanes do: start workers when they are needed, pass their news on, and replace the dead and the hung."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Done, Error, Progress, Take
from nexttake.bridge.settings import Settings
from nexttake.daemon.service.hand import Hand
from nexttake.daemon.service.ledger import Ledger, Unfinished
from nexttake.daemon.workers import messages
from nexttake.daemon.workers.links import Site
from nexttake.daemon.workers.worker import GRACE

MOST_FALSE_STARTS = 5  # deaths in a row while loading, after which a waiting job fails
REST = 10  # seconds
log = logging.getLogger(__name__)


class Lane(ABC):
    def __init__(self, name: str, site: Site, ledger: Ledger, settings: Settings) -> None:
        self.name, self._site, self._ledger, self._settings = name, site, ledger, settings
        self.hands: dict[str, Hand] = {}  # by place
        self.device: str | None = None
        self.on_change: Callable[[], None] = self.advance  # a worker has named its device, or has gone
        self._unusable: set[str] = set()
        self._resting: dict[str, float] = {}  # by place, seconds left
        self._false_starts = 0
        self._stopping = False

    @abstractmethod
    def add(self, job: Unfinished) -> None: ...

    @abstractmethod
    def waiting(self) -> list[str]:
        """The jobs that no worker has, in order."""

    @abstractmethod
    def place_of(self, job: Unfinished) -> int:
        """How many jobs are before it."""

    @abstractmethod
    def _withdraw(self, job: Unfinished) -> None:
        """A waiting job."""

    @abstractmethod
    def _put_back(self, job: Unfinished) -> None:
        """At the head of the queue."""

    @abstractmethod
    def _deal(self) -> None:
        """Give workers what is waiting."""

    @property
    def running(self) -> int:
        return sum(len(hand.jobs) for hand in self.hands.values())

    def places(self) -> list[str]:
        """A cluster goes on listing a lost node for a while, so one where no worker could start gives way."""
        usable = [place for place in self._site.places(self.name) if place not in self._unusable]
        return [place for place in usable if place not in self._resting] or usable

    def hand_at(self, place: str) -> Hand:
        if place not in self.hands:
            self.hands[place] = Hand(place, self._site.open(self.name, place))
            self.hands[place].connect(self._receive, self._bury)
        return self.hands[place]

    def advance(self) -> None:
        if not (self._stopping or self._ledger.is_stuck):
            with suppress(OSError):  # no worker can be started just now
                self._deal()

    def cancel(self, job_id: str) -> None:
        hand = next((hand for hand in self.hands.values() if job_id in hand.jobs), None)
        if (job := self._ledger.open(job_id)) and hand:  # it answers, so that a take just finished is announced
            job.cancelled = True
            hand.post(messages.CancelJob(job_id))
        elif job:
            self._fail_waiting(job, messages.cancelled())

    def tick(self, seconds: float) -> None:
        self._resting = {place: left - seconds for place, left in self._resting.items() if left > seconds}
        for hand in self.hands.values():
            hand.silent += seconds
            if not hand.is_idle and hand.silent > (GRACE if hand.leaving else self._settings.hang_seconds):
                hand.hung = True
                hand.link.kill()
            elif hand.is_idle and hand.silent > 60 * self._settings.idle_minutes and self._is_costly(hand):
                log.info("The idle %s worker on %s leaves %s", self.name, hand.place, hand.device)
                hand.dismiss()

    async def stop(self) -> None:
        """Running jobs are left unfinished, to go on after a restart. `tick` must still be called."""
        self._stopping = True
        for hand in self.hands.values():
            hand.dismiss()
        await asyncio.gather(*(hand.gone.wait() for hand in self.hands.values()))

    def _is_costly(self, hand: Hand) -> bool:
        return hand.device != "cpu" or self.name == "edit"

    def _run(self, hand: Hand, job: Unfinished) -> bool:
        """False if the job has ended instead."""
        if work := self._ledger.begin(job):
            hand.post(work._replace(hands=len(self.places())))
            hand.jobs.add(job.request.id)
        return work is not None

    def _fail_waiting(self, job: Unfinished, error: NexttakeError) -> None:
        self._withdraw(job)
        self._ledger.tell(Error.of(job.request.id, error))

    def _receive(self, hand: Hand, message: Any) -> None:
        if not hand.leaving:
            hand.silent = 0
        self._hear(hand, message)
        if not isinstance(message, Progress | messages.Told | messages.Spent):
            self.advance()

    def _hear(self, hand: Hand, message: Any) -> None:
        match message:
            case Progress() | Take() | Done() | Error() if message.id in hand.jobs:
                hand.begun.add(message.id)
                if isinstance(message, Done | Error):
                    hand.jobs.remove(message.id)
                    hand.begun.remove(message.id)
                self._ledger.tell(message)
                if message.id in hand.jobs and not self._ledger.open(message.id):  # its take had nowhere to go
                    hand.post(messages.CancelJob(message.id))
            case messages.Spent() if job := self._ledger.open(message.job):
                job.spent = message.seconds
            case messages.Told():
                self._ledger.pass_on(message)
            case messages.Devices():
                hand.device, self.device = message.own, self.device or message.for_edits
                self._site.devices[self.name] = message.available
                self.on_change()
            case messages.Ready():
                hand.ready, self._false_starts = not hand.leaving, 0
            case messages.Unusable():
                hand.fault = message.error
            case messages.Trace():
                log.error("Job %r: %s", message.job, message.text)

    def _bury(self, hand: Hand, how: str) -> None:
        del self.hands[hand.place]
        hand.gone.set()
        if not hand.leaving:
            cause = f"was silent for {self._settings.hang_seconds:g} s" if hand.hung else f"died ({how})"
            log.error("The %s worker on %s %s; jobs: %s", self.name, hand.place, hand.fault or cause, [*hand.jobs])
            self._recover(hand, cause)
            if not hand.ready:
                self._could_not_load(hand, cause)
        self.on_change()

    def _recover(self, hand: Hand, cause: str) -> None:
        for job in filter(None, map(self._ledger.open, hand.jobs)):
            if self._ledger.survives(job, cause, job.request.id in hand.begun):
                self._put_back(job)

    def _could_not_load(self, hand: Hand, cause: str) -> None:
        """A place with a stated fault is given up while there are others. A death may be bad luck."""
        fault, doomed = hand.fault, list[str]()
        if fault:
            self._unusable.add(hand.place)
            if not self.places() or hand.place not in self._site.places(self.name):
                doomed = self.waiting()
                self._unusable.clear()
        else:
            self._resting[hand.place] = REST
            self._false_starts += not any(other.ready for other in self.hands.values())
            if self._false_starts >= MOST_FALSE_STARTS:
                doomed, self._false_starts = self.waiting()[:1], 0
        if fault or not self._false_starts:
            self.device = self.device or "none"
        for job in filter(None, map(self._ledger.open, doomed)):
            self._fail_waiting(
                job, fault or NexttakeError(f"The worker {cause} while loading; see daemon.log.", "failed")
            )
