"""The actor: a worker on a thread, behind the same pipe as on the daemon's machine, with a scratch folder."""

import itertools
import multiprocessing
import os
import pickle
import shutil
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from nexttake.bridge import VERSION
from nexttake.bridge.settings import Settings
from nexttake.daemon.workers import worker

CHUNK = 16 * 2**20  # bytes of a file in one object


class Call(NamedTuple):
    """Of the daemon's session store."""

    number: int
    method: str
    arguments: tuple[Any, ...]


class DaemonsStore:
    """Stands in for `Store`, so that a session's state is on the daemon's disk before its step ends."""

    def __init__(self) -> None:
        self.calls, self._outlet = multiprocessing.Pipe(duplex=False)
        self.answers: dict[int, Future[Any]] = {}
        self._numbers, self._sending = itertools.count(), threading.Lock()

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        with self._sending:
            answer = self.answers[number := next(self._numbers)] = Future()
            self._outlet.send(Call(number, method, arguments))
        return answer.result()


def _scratch() -> Path:
    """Named by process, so that what a killed actor left can be told from what a living one needs."""
    for folder in Path(tempfile.gettempdir()).glob("nexttake-node-*-*"):
        if not psutil.pid_exists(int(folder.name.split("-")[2])):
            shutil.rmtree(folder, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=f"nexttake-node-{os.getpid()}-"))


class Node:
    """Messages cross as bytes, so that Ray need not know their types."""

    def __init__(self) -> None:
        self._folder, self._store = _scratch(), DaemonsStore()
        self._pipe: Any
        self._theirs: Any
        self._pipe, self._theirs = multiprocessing.Pipe()

    def start(self, lane: str, threads: int) -> tuple[str, str]:
        """Returns the node's version and scratch folder. Weights, cache and device are the node's own settings."""
        os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"], str(threads)))
        settings = Settings.load()
        if lane != "edit":  # it plays the daemon's pianos
            settings = settings.model_copy(update={"home": self._folder})
        if os.environ.get("CUDA_VISIBLE_DEVICES"):  # Ray has given it one GPU
            settings = settings.model_copy(update={"device": "cuda"})
        parts = {"store": self._store} if lane == "live" else {}

        def work() -> None:
            with self._theirs:
                worker.serve(lane, 0, settings, self._theirs, **parts)

        threading.Thread(target=work, daemon=True).start()
        return VERSION, str(self._folder)

    def send(self, order: bytes) -> None:
        self._pipe.send_bytes(order)

    def receive(self) -> tuple[list[bytes], dict[str, int]]:
        """All that the worker has said, once it has said anything. Nothing if it has ended."""
        said: list[bytes] = []
        with suppress(EOFError, OSError):
            while ready := multiprocessing.connection.wait([self._pipe, self._store.calls], 0 if said else None):
                said.append(ready[0].recv_bytes())  # type: ignore[union-attr]
        if not said:
            shutil.rmtree(self._folder, ignore_errors=True)
        return said, {"pid": os.getpid(), "memory": psutil.Process().memory_info().rss}

    def answer(self, number: int, outcome: bytes) -> None:
        result, answer = pickle.loads(outcome), self._store.answers.pop(number)
        (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)

    def append(self, path: str, chunk: bytes) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open("ab") as file:
            file.write(chunk)

    def read(self, path: str, start: int) -> bytes:
        with Path(path).open("rb") as file:
            file.seek(start)
            return file.read(CHUNK)

    def clear(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)
