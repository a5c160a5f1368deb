"""How an engine shares out the parts of a long job, without knowing who does them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

Progress = Callable[[float], None]  # called with the fraction done; raises if the job is to stop


class Crew(Protocol):
    @property
    def size(self) -> int: ...

    def map(self, parts: dict[str, bytes], progress: Progress) -> list[bytes]:
        """Each part's result. A part whose name was done by an earlier attempt at the job is not done again."""


class Alone(NamedTuple):
    do: Callable[[bytes, Progress], bytes]
    size: int = 1

    def map(self, parts: dict[str, bytes], progress: Progress) -> list[bytes]:
        results: list[bytes] = []
        for part in parts.values():
            results.append(self.do(part, lambda done: progress((len(results) + done) / len(parts))))
        return results
