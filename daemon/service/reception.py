"""Packets -> requests: who is heard, how often, and in what order.

Accepting a job waits for the disk, so jobs queue here and are taken one at a time, with the sockets read in between.
Whatever does not have to follow one of them is handled at once.
"""

import asyncio
import logging
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable

from nexttake.bridge import osc, protocol
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Error, Job, OfSession, Reply, Request
from nexttake.daemon.service.access import Access
from nexttake.daemon.sessions.store import identity
from nexttake.daemon.workers.messages import Address

RATE, BURST, COMPLAINTS = 1000, 10_000, 10  # a sender's messages a second, and at once; `busy` replies a second
MOST_SENDERS, MOST_WAITING = 4096, 20_000
log = logging.getLogger(__name__)


class Allowance:
    """A token bucket."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst, self._left, self._then = rate, burst, burst, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left, self._then = min(self._left + (now - self._then) * self._rate, self._burst), now
        granted = self._left >= 1
        self._left -= granted
        return granted


def _topics(request: Request) -> list[tuple[str, str]]:
    """Requests that share one keep their order."""
    topics = [("job", job_id)] if (job_id := getattr(request, "id", None)) else []
    topics += [("session", identity(request.session))] if isinstance(request, OfSession) else []
    return topics + [("queue", "")] * isinstance(request, Job | protocol.Stop)


class Reception:
    def __init__(
        self,
        access: Access,
        handle: Callable[[Request, Address, float], None],
        send: Callable[[Reply, Address], None],
    ) -> None:
        """`handle` gets each request with where its replies go, and when it arrived."""
        self._access, self._handle, self._send = access, handle, send
        self._senders: OrderedDict[Address, tuple[Allowance, Allowance]] = OrderedDict()
        self._waiting: deque[tuple[Request, Address, float]] = deque()
        self._topics: Counter[tuple[str, str]] = Counter()
        self._logged = Allowance(COMPLAINTS, 100)

    def receive(self, packet: bytes, sender: Address) -> None:
        if not self._access.knows(sender):
            return
        allowances = self._senders.pop(sender, None) or (Allowance(RATE, BURST), Allowance(COMPLAINTS, COMPLAINTS))
        requests, complaints = self._senders[sender] = allowances
        if len(self._senders) > MOST_SENDERS:
            self._senders.popitem(last=False)
        for raw in osc.unpack(packet):
            if raw.address.removeprefix(protocol.PREFIX) in protocol.REPLIES:
                continue  # answering a reply could go on for ever
            try:
                if requests.take():
                    request = osc.parse(raw, protocol.REQUESTS)
                    self._admit(request, (sender[0], request.reply or sender[1]))
                elif complaints.take():
                    raise NexttakeError(f"More than {RATE} requests a second are dropped; send fewer.", "busy")
            except NexttakeError as error:
                job_id, port = osc.salvage(raw)
                self._refuse(job_id, error, (sender[0], port or sender[1]))

    def _admit(self, request: Request, sender: Address) -> None:
        topics = _topics(request)
        if not isinstance(request, Job) and not any(topic in self._topics for topic in topics):
            self._handle(request, sender, time.monotonic())
            return
        if len(self._waiting) >= MOST_WAITING:
            raise NexttakeError(f"{MOST_WAITING} requests are waiting to be read; send this one again later.", "busy")
        self._topics.update(topics)
        self._waiting.append((request, sender, time.monotonic()))
        if len(self._waiting) == 1:
            asyncio.get_running_loop().call_soon(self._next)

    def _next(self) -> None:
        request, sender, arrived = self._waiting.popleft()
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._next)
        for topic in _topics(request):
            self._topics[topic] -= 1
            if not self._topics[topic]:
                del self._topics[topic]
        try:
            self._handle(request, sender, arrived)
        except NexttakeError as error:
            self._refuse(getattr(request, "id", ""), error, sender)

    def _refuse(self, job_id: str, error: NexttakeError, sender: Address) -> None:
        if self._logged.take():  # a flood must not push the history out of the log
            log.info("Job %r: refused: %r", job_id, error.message)
        self._send(Error.of(job_id, error), sender)
