"""What passes between the daemon and a worker, besides `Work` one way and a job's replies the other."""

from typing import NamedTuple

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Gesture, Reply

Address = tuple[str, int]


class Quit(NamedTuple):
    """Running jobs are left unfinished."""


class CancelJob(NamedTuple):
    id: str


class Devices(NamedTuple):
    own: str
    available: int  # on the worker's machine
    for_edits: str


class Spent(NamedTuple):
    """A job's time in its worker."""

    job: str
    seconds: float


class Ready(NamedTuple):
    """The engine is loaded."""


class Unusable(NamedTuple):
    """The engine cannot be loaded."""

    error: NexttakeError


class Trace(NamedTuple):
    job: str
    text: str


class Part(NamedTuple):
    job: str
    name: str
    data: bytes


class Offer(NamedTuple):
    """A job's worker asks for these parts to be done, and is ready to do some itself."""

    parts: list[Part]


class Result(NamedTuple):
    job: str
    name: str
    data: bytes | NexttakeError


class Stamped(NamedTuple):
    gesture: Gesture
    arrived: float  # by time.monotonic, which all of a machine's processes share
    sender: Address | None


class Told(NamedTuple):
    """A reply that is not journalled: for a gesture's sender, or for those who follow a job."""

    reply: Reply
    sender: Address | None = None
    job: str = ""


class Release(NamedTuple):
    """Save and forget a session. The worker sends this back when it has."""

    session: str


def cancelled() -> NexttakeError:
    return NexttakeError("The job was cancelled.", "cancelled")
