"""The lane of sessions. Each stays on one worker, and its requests get there in the order sent.

Whatever can add a step to a session is held back until the journal has the end of the job before. So after a crash
only its last step can be in doubt, and that the session itself remembers.
"""

import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nexttake.bridge import protocol
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Error, OfSession, Play
from nexttake.bridge.settings import Settings
from nexttake.daemon.service.hand import Hand
from nexttake.daemon.service.lane import Lane
from nexttake.daemon.service.ledger import Ledger, Unfinished
from nexttake.daemon.sessions.store import Store, identity
from nexttake.daemon.workers.links import HERE, Site
from nexttake.daemon.workers.messages import Release, Stamped

MOST_SESSIONS, MOST_GESTURES = 256, 20_000  # open at once; waiting for one worker or one session
UNUSED = 60  # seconds after which a session gives up its place to another


@dataclass
class Seat:
    orders: deque[Unfinished | Stamped] = field(default_factory=deque)
    hand: Hand | None = None
    job: Unfinished | None = None
    is_playing: bool = False  # and has not been told to stop
    is_moving: bool = False  # its worker has yet to let go of it
    used: float = 0

    def has_loudspeaker(self) -> bool:
        return bool(self.job and isinstance(self.job.request, Play))

    def is_unused(self) -> bool:
        return not (self.orders or self.job or self.is_moving) and time.monotonic() > self.used + UNUSED


class LiveLane(Lane):
    def __init__(self, name: str, site: Site, ledger: Ledger, settings: Settings) -> None:
        super().__init__(name, site, ledger, settings)
        self.seats: dict[str, Seat] = {}

    def check_room(self, session: str) -> None:
        if identity(session) in self.seats or sum(not seat.is_moving for seat in self.seats.values()) < MOST_SESSIONS:
            return
        key = min(self.seats, key=lambda key: (not self.seats[key].is_unused(), self.seats[key].used))
        if not self.seats[key].is_unused():
            raise NexttakeError(f"{MOST_SESSIONS} sessions are in use; close one, or wait a minute.", "busy")
        self._release(key)

    def add(self, job: Unfinished) -> None:
        self._seat(job.request).orders.append(job)

    def gesture(self, stamped: Stamped) -> None:
        name = stamped.gesture.session
        if "*" in name and identity(name) not in self.seats and not Store(self._settings.sessions).find(name):
            raise NexttakeError(f"There is no session {name!r}, and patterns are not expanded; name each one.")
        self.check_room(name)
        seat = self._seat(stamped.gesture)
        if len(seat.orders) + (seat.hand.orders.qsize() if seat.hand else 0) > MOST_GESTURES:
            raise NexttakeError(f"The session {name!r} has {MOST_GESTURES} requests waiting; send fewer.", "busy")
        seat.orders.append(stamped)
        if not self._stopping:
            with suppress(OSError):  # it stays in the queue until a worker can be started
                self._deal_to(identity(name))

    def end_playing(self) -> None:
        for key, seat in list(self.seats.items()):
            if any(isinstance(job, Unfinished) and isinstance(job.request, Play) for job in (seat.job, *seat.orders)):
                seat.orders.append(Stamped(protocol.StopPlaying(session=key), time.monotonic(), None))

    def cancel(self, job_id: str) -> None:
        for seat in self.seats.values():
            if seat.job and seat.job.request.id == job_id:
                seat.is_playing = False
        super().cancel(job_id)

    def waiting(self) -> list[str]:
        return [job.request.id for seat in self.seats.values() for job in seat.orders if isinstance(job, Unfinished)]

    def place_of(self, job: Unfinished) -> int:
        return 0

    def _seat(self, request: object) -> Seat:
        assert isinstance(request, OfSession)
        seat = self.seats.setdefault(identity(request.session), Seat())
        seat.used = time.monotonic()
        return seat

    def _withdraw(self, job: Unfinished) -> None:
        self._seat(job.request).orders.remove(job)

    def _put_back(self, job: Unfinished) -> None:
        self._seat(job.request).orders.appendleft(job)

    def _deal(self) -> None:
        for key in list(self.seats):
            self._deal_to(key)

    def _deal_to(self, key: str) -> None:
        seat = self.seats[key]
        if seat.job and not (seat.hand and seat.job.request.id in seat.hand.jobs):
            seat.job, seat.is_playing = None, False
        while seat.orders and not seat.is_moving:
            order = seat.orders[0]
            plays = isinstance(order, Unfinished) and isinstance(order.request, Play)
            closes = isinstance(order, Stamped) and isinstance(order.gesture, protocol.Close)
            adds_step = isinstance(order, Unfinished) or (closes and not seat.has_loudspeaker())
            if isinstance(order, Unfinished) and seat.is_playing:
                busy = NexttakeError(f"The session {key!r} is playing; stop it first.", "busy")
                self._ledger.tell(Error.of(order.request.id, busy))
            elif adds_step and (seat.job or self._ledger.is_stuck):
                return
            elif plays and seat.hand and seat.hand.place != HERE:  # the loudspeaker is on this machine
                self._release(key)
                return
            elif not (hand := seat.hand or self._choose(seat, plays)):
                return
            elif isinstance(order, Unfinished):
                if self._run(hand, order):
                    seat.job, seat.is_playing = order, plays
            elif closes:
                self._release(key)
            else:
                hand.post(order)
                seat.is_playing &= not isinstance(order.gesture, protocol.StopPlaying)
            seat.orders.popleft()

    def _choose(self, seat: Seat, plays: bool) -> Hand | None:
        """The worker with the fewest sessions, once it is ready."""
        load = Counter(seat.hand.place for seat in self.seats.values() if seat.hand)
        place = HERE if plays else min(self.places(), key=load.__getitem__, default=None)
        if place and (hand := self.hand_at(place)).ready:
            seat.hand = hand
        return seat.hand

    def _release(self, key: str) -> None:
        self.seats[key].is_playing = False
        if hand := self.seats[key].hand:
            self.seats[key].is_moving = True
            hand.post(Release(key))
        else:
            del self.seats[key]

    def _unseat(self, key: str) -> None:
        if orders := self.seats.pop(key).orders:
            self.seats[key] = Seat(orders, used=time.monotonic())

    def _hear(self, hand: Hand, message: Any) -> None:
        if isinstance(message, Release):
            self._unseat(message.session)
        super()._hear(hand, message)

    def _recover(self, hand: Hand, cause: str) -> None:
        for key in [key for key, seat in self.seats.items() if seat.hand is hand]:
            self._unseat(key)
        super()._recover(hand, cause)

    def _could_not_load(self, hand: Hand, cause: str) -> None:
        """Gestures would otherwise start worker after worker."""
        super()._could_not_load(hand, cause)
        if not (self._false_starts or self.hands or self.waiting()):
            self.seats = {key: seat for key, seat in self.seats.items() if seat.hand}
