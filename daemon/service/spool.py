"""OSC through a folder, for clients with no sockets.

A client renames a packet into `requests` as CLIENT.N.osc, and finds its replies in `replies` as CLIENT.N.osc, in the
order of their names. Replies that nobody collects are removed, and can be asked for again.
"""

import asyncio
import logging
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nexttake.bridge.osc import LARGEST_PACKET
from nexttake.daemon.service.journal import Address

HOST_PREFIX = "spool:"
NAME = re.compile(r"([\w-]{1,64})\.\w{1,64}\.osc", re.ASCII)
POLL, KEEP = 0.01, 20  # seconds
log = logging.getLogger(__name__)


class Spool:
    def __init__(self, folder: Path) -> None:
        self._requests, self._replies = folder / "requests", folder / "replies"
        self._sent: deque[tuple[float, Path]] = deque()
        self._number = time.time_ns()
        for place in (folder, self._requests, self._replies):
            place.mkdir(mode=0o700, exist_ok=True)
        self._sent.extend((time.monotonic(), path) for path in self._replies.iterdir())

    def send(self, packet: bytes, receiver: Address) -> None:
        self._number += 1
        path = self._replies / f"{receiver[0].removeprefix(HOST_PREFIX)}.{self._number}.osc"
        try:
            (draft := self._replies / "draft").write_bytes(packet)
            draft.replace(path)
        except OSError as error:  # like a lost datagram
            log.warning("Cannot write a reply: %s", error)
        self._sent.append((time.monotonic(), path))

    async def serve(self, receive: Callable[[bytes, Address], None]) -> None:
        loop = asyncio.get_running_loop()
        while True:
            for path in sorted(self._requests.glob("*.osc")):
                if (name := NAME.fullmatch(path.name)) and path.is_file():
                    with suppress(OSError):  # its client has withdrawn it, or a virus scanner holds it
                        with path.open("rb") as file:
                            packet = file.read(LARGEST_PACKET)
                        path.unlink()
                        loop.call_soon(receive, packet, (HOST_PREFIX + name[1], 0))
            while self._sent and self._sent[0][0] < time.monotonic() - KEEP:
                with suppress(OSError):
                    self._sent.popleft()[1].unlink()
            await asyncio.sleep(POLL)
