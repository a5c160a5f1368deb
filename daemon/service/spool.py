"""OSC through a folder, for clients with no sockets.

A client renames a packet into `requests` as CLIENT.N.osc, and finds its replies in `replies` as CLIENT.N.osc, in the
order of their names. Replies that nobody collects are removed, and can be asked for again.
"""

import asyncio
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from nexttake.bridge.osc import LARGEST_PACKET
from nexttake.bridge.settings import private
from nexttake.daemon.workers.messages import Address

HOST_PREFIX = "spool:"
NAME = re.compile(r"([\w-]{1,64})\.\w{1,64}\.osc", re.ASCII)
POLL, TIDYING, KEEP = 0.008, 2, 20  # seconds
AT_ONCE = 256  # requests


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder, self._requests, self._replies = folder, folder / "requests", folder / "replies"
        self._number = time.time_ns()
        self._tidy()

    def send(self, packet: bytes, receiver: Address) -> None:
        self._number += 1
        (draft := self._replies / "draft").write_bytes(packet)
        draft.replace(self._replies / f"{receiver[0].removeprefix(HOST_PREFIX)}.{self._number}.osc")

    async def serve(self, receive: Callable[[bytes, Address], None]) -> None:
        loop, tidied = asyncio.get_running_loop(), time.monotonic()
        while True:
            with suppress(OSError):
                if time.monotonic() > tidied + TIDYING:
                    tidied = time.monotonic()
                    self._tidy()
                for name, packet in self.collect():
                    loop.call_soon(receive, packet, (HOST_PREFIX + name, 0))
            await asyncio.sleep(POLL)

    def collect(self) -> Iterator[tuple[str, bytes]]:
        with os.scandir(self._requests) as entries:
            names = [NAME.fullmatch(entry.name) for entry in entries if entry.is_file(follow_symlinks=False)]
        for name in sorted(filter(None, names), key=lambda name: name[0])[:AT_ONCE]:
            with suppress(OSError):  # its client has withdrawn it, or a virus scanner holds it
                with (path := self._requests / name[0]).open("rb") as file:
                    packet = file.read(LARGEST_PACKET)
                path.unlink()
                yield name[1], packet

    def _tidy(self) -> None:
        """Also makes the folders again, if they were deleted."""
        private(self._folder)
        litter = [path for path in private(self._requests).iterdir() if not NAME.fullmatch(path.name)]
        for path in [*litter, *private(self._replies).iterdir()]:
            with suppress(OSError):
                if path.lstat().st_mtime < time.time() - KEEP:
                    path.unlink()
