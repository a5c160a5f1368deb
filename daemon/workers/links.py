"""Where workers run, and the line to one. By default they are child processes, one for each device."""

import multiprocessing
from contextlib import suppress
from typing import Protocol

import psutil

from nexttake.bridge.settings import Settings
from nexttake.daemon.workers import worker

HERE = "local/0"


class Link(Protocol):
    """`send` and `recv` block, and raise EOFError or OSError once the worker has gone."""

    def send(self, order: object) -> None: ...

    def recv(self) -> object: ...

    def kill(self) -> None: ...

    def close(self) -> str:
        """Waits for the worker's end, and says how that came."""

    def facts(self) -> dict[str, int]:
        """Its `pid`, and its `memory` in bytes."""


class Child:
    def __init__(self, lane: str, number: int, settings: Settings) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=worker.main, args=(lane, number, settings, theirs), daemon=True)
        with theirs:
            self._process.start()

    def send(self, order: object) -> None:
        self._pipe.send(order)

    def recv(self) -> object:
        return self._pipe.recv()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> str:
        self._process.join()
        return f"exit code {self._process.exitcode}"

    def facts(self) -> dict[str, int]:
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            return {"pid": process.pid, "memory": process.memory_info().rss}
        return {}


class Site:
    """This machine. A place is where one worker of a lane can run."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.devices: dict[str, int] = {}  # by lane: the daemon has no torch, so each lane's first worker counts them

    def places(self, lane: str) -> list[str]:
        return [f"local/{number}" for number in range(self.devices.get(lane, 1))]

    def open(self, lane: str, place: str) -> Link:
        return Child(lane, int(place.rpartition("/")[2]), self._settings)
