"""The Python client, which the command line uses too."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from nexttake.bridge import VERSION, osc
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import (
    REPLIES,
    Accepted,
    Cancel,
    Done,
    Error,
    Gesture,
    Job,
    Ping,
    Play,
    Played,
    Progress,
    Repeat,
    Reply,
    Request,
    State,
    Status,
    Stop,
    Take,
)
from nexttake.bridge.settings import Settings

RESEND = 0.5  # seconds of silence after which a request is sent again, since UDP may lose one
PATIENCE = 30  # seconds without any answer after which the daemon counts as gone


def new_id() -> str:
    return os.urandom(8).hex()


def check_version(state: State, port: int) -> None:
    if state.version != VERSION:
        cause = f"The daemon on port {port} is nexttake {state.version}, and this is {VERSION}"
        raise NexttakeError(f"{cause}; run `nexttake stop`, then try again.", "failed")


def _answers(reply: Reply, request: Request) -> bool:
    """Our port may have been that of a client which has gone, and whose job still reports to it."""
    return getattr(reply, "id", "") in ("", getattr(request, "id", ""))


def _is_bearable(silence: float) -> bool:
    return silence < PATIENCE


class Client:
    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings.load()

    def status(self, details: bool = False) -> State | None:
        """None if no daemon runs. A daemon of another version gives no details."""
        if (state := self._state(Status())) and state.device == "starting":
            next(
                self._exchange(Ping(), lambda silence: silence < 10 * RESEND), None
            )  # answered once the device is known
            state = self._state(Status())
        return self._state(Status(details=1)) if details and state and state.version == VERSION else state

    def start(self) -> None:
        """Start the daemon unless it runs."""
        if state := self._state(Status()):
            check_version(state, self.settings.port)
        else:
            from nexttake.bridge.launch import launch

            launch(self.settings, lambda: self._state(Status()) is not None)

    def stop(self, drain: bool = False) -> State | None:
        """Stop the daemon, wait until it has gone, and return the state that it was in. None if none ran."""
        state = self._state(Stop(drain=1) if drain else Stop())
        while state and (now := self._state(Status())) and now.pid == state.pid:
            time.sleep(0.01)
        return state

    def send(self, gesture: Gesture | Cancel) -> None:
        """Without waiting for an answer, which a note or a control never gets."""
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            link.sendto(osc.pack(gesture, exact=True), (osc.HOST, self.settings.port))

    def takes(self, job: Job) -> list[Take]:
        return [reply for reply in self.run(job) if isinstance(reply, Take)]

    def run(self, job: Job) -> Iterator[Reply]:
        """Start the daemon if need be, and yield the job's replies, each take once and in order. Raises its error."""
        self.start()
        accepted, delivered = False, 0
        for request in (job, Repeat(id=job.id)):  # the repeat brings any take whose datagram was lost
            for reply in self._exchange(request):
                match reply:
                    case Error():
                        raise NexttakeError(reply.message, reply.code)
                    case Done():
                        break
                    case Accepted() if not accepted:
                        accepted = True
                        yield reply
                    case Take() if reply.index == delivered:
                        delivered += 1
                        yield reply
                    case Progress() | Played():
                        yield reply
            else:
                if request is job:
                    fate = "ends with what it has played" if isinstance(job, Play) else "goes on"
                    raise NexttakeError(f"The daemon stopped; job {job.id} {fate} when it next starts.", "failed")

    def cancel(self, job_id: str) -> bool:
        """Wait until the job has ended. False if it had finished anyway."""
        self.start()
        for reply in self._exchange(Cancel.checked({"id": job_id})):
            if isinstance(reply, Error) and reply.code == "unknown":
                raise NexttakeError(reply.message, reply.code)
            if isinstance(reply, Done | Error):
                return isinstance(reply, Error) and reply.code == "cancelled"
        raise NexttakeError(f"The daemon stopped before it could cancel {job_id}; try again.", "failed")

    def _state(self, request: Request) -> State | None:
        with suppress(NexttakeError):  # whatever answered is not nexttake
            replies = self._exchange(request, self._may_be_busy)
            return next((reply for reply in replies if isinstance(reply, State)), None)
        return None

    def _may_be_busy(self, silence: float) -> bool:
        """A silent port is another program's, unless the daemon runs: it may be waiting for a disk to spin up."""
        if silence < 4 * RESEND:
            return True
        from nexttake.bridge.launch import is_running

        return _is_bearable(silence) and is_running(self.settings)

    def _exchange(self, request: Request, waits: Callable[[float], bool] = _is_bearable) -> Iterator[Reply]:
        """Yield replies until nobody answers. Every request can be sent again without harm."""
        packet = osc.pack(request, exact=True)
        with socket.socket(type=socket.SOCK_DGRAM) as link, suppress(ConnectionError):
            link.connect((osc.HOST, self.settings.port))
            if link.getsockname() == link.getpeername():  # the system lent us the daemon's port, so no daemon has it
                return
            link.settimeout(RESEND)
            link.send(packet)
            silences = 0
            while waits(silences * RESEND):
                try:
                    received = link.recv(osc.LARGEST_PACKET)
                except TimeoutError:
                    silences += 1
                    link.send(packet)
                    continue
                for raw in osc.unpack(received):
                    if osc.route(raw.address)[0] in REPLIES and _answers(reply := osc.parse(raw, REPLIES), request):
                        silences = 0
                        yield reply
