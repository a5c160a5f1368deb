"""Long work is done by one session at a time, which leaves the players their share of the processor."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from nexttake.daemon.pco_mamba.engine import Advanced, Engine, Stream
from nexttake.daemon.workers.reporting import explained


@dataclass
class Ticket:
    stream: Stream
    frames: int
    result: Advanced | None = None


class Turns:
    """A lock that is granted in the order asked. A stretch gives way before each block, however long it is."""

    def __init__(self, engine: Engine, send: Callable[[object], None]) -> None:
        self._engine, self._send, self.block = engine, send, engine.block
        self._changed, self._line = threading.Condition(), deque[int]()
        self._tickets: list[Ticket] = []

    def __enter__(self) -> None:
        with self._changed:
            self._line.append(me := threading.get_ident())
            self._changed.wait_for(lambda: self._line[0] == me)

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._line.popleft()
            self._changed.notify_all()

    def advance_each(self, streams: list[Stream], frames: list[int]) -> list[Advanced]:
        """Within a turn. The blocks that other sessions ask for before the next one are made in the same batch."""
        self._tickets += (own := list(map(Ticket, streams, frames)))
        self.__exit__()
        self.__enter__()
        if not all(ticket.result for ticket in own):
            batch, self._tickets = self._tickets, []
            try:
                results = self._engine.advance_each([t.stream for t in batch], [t.frames for t in batch])
                for ticket, result in zip(batch, results, strict=True):
                    ticket.result = result
            except Exception as fault:  # each then tries alone, so that a fault ends only its own session's job
                explained(fault, "", self._send)
        return [ticket.result or self._engine.advance(ticket.stream, ticket.frames) for ticket in own]
