"""The line to an actor. A job's sources go ahead of it, and its drafts come back before their take."""

import os
import pickle
from collections import deque
from pathlib import Path, PurePosixPath
from typing import Any

import ray

from nexttake.bridge import VERSION
from nexttake.bridge.errors import NexttakeError, from_os
from nexttake.bridge.protocol import Done, Error, Take
from nexttake.bridge.settings import Settings
from nexttake.daemon.cluster.node import CHUNK, Call
from nexttake.daemon.pco_mamba import shelf
from nexttake.daemon.sessions.store import Store
from nexttake.daemon.workers.messages import Unusable
from nexttake.daemon.workers.sources import check_unchanged, named
from nexttake.daemon.workers.work import FILE_KEYS, Work


class ActorLink:
    def __init__(self, actor: Any, lane: str, threads: int, settings: Settings) -> None:
        self._actor, self._lane, self._settings = actor, lane, settings
        self._started = actor.start.remote(lane, threads)
        self._scratch = PurePosixPath()
        self._said: deque[bytes] = deque()
        self._facts: dict[str, int] = {}
        self._works: dict[str, Work] = {}  # as the daemon sees them
        self._faults: dict[str, NexttakeError] = {}
        self._shelved: dict[Path, int] = {}
        self._end = "it quit"

    def send(self, order: object) -> None:
        if self._lane != "edit":
            self._send_shelves()
        if isinstance(order, Work):
            self._works[order.request.id] = order
            order = self._moved(order)
        self._call("send", pickle.dumps(order))

    def recv(self) -> object:
        if self._started:
            version, scratch = self._result(self._started)
            self._started, self._scratch = None, PurePosixPath(scratch)
            if version != VERSION:
                self.kill()
                return Unusable(NexttakeError(f"A node has nexttake {version}, not {VERSION}; upgrade it.", "failed"))
        while True:
            if not self._said:
                said, self._facts = self._call("receive")
                if not said:
                    raise EOFError
                self._said += said
            if (message := self._brought_home(pickle.loads(self._said.popleft()))) is not None:
                return message

    def kill(self) -> None:
        ray.kill(self._actor)

    def close(self) -> str:
        self.kill()
        return self._end

    def facts(self) -> dict[str, int]:
        return self._facts

    def _call(self, method: str, *arguments: object) -> Any:
        """Ray passes large arguments and results through its object store."""
        return self._result(getattr(self._actor, method).remote(*arguments))

    def _result(self, reference: Any) -> Any:
        try:
            return ray.get(reference)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, OSError | NexttakeError) and reference is not self._started:
                raise NexttakeError(f"On the node: {cause}; check its disk.", "failed") from None
            self._end = str(cause) if cause else "its actor or node was lost"
            self.kill()
            raise EOFError from None

    def _upload(self, path: Path, there: PurePosixPath) -> None:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                self._call("append", str(there), chunk)

    def _send_shelves(self) -> None:
        """The user's pianos and composers, as far as they have changed."""
        folders = [*self._settings.pianos.glob("[!.]*"), *shelf.composers(self._settings.composers).values()]
        own = {folder: folder.stat().st_mtime_ns for folder in folders}
        for folder in {folder for folder, _ in own.items() ^ self._shelved.items()}:
            self._call("clear", str(there := self._scratch / folder.parent.name / folder.name))
            for path in [*shelf.samples(folder), *folder.glob("composer.safetensors")]:
                self._upload(path, there / path.name)
        self._shelved = own

    def _folder(self, work: Work) -> PurePosixPath:
        return self._scratch / work.destination.attempt

    def _paths(self, work: Work) -> dict[str, PurePosixPath]:
        """Each source's copy. It keeps its name, which the take records."""
        return {path: self._folder(work) / str(i) / Path(path).name for i, path in enumerate(work.sources)}

    def _moved(self, work: Work) -> Work:
        """If a source cannot be sent, the job is left to fail for the lack of it, and `_faults` has the reason."""
        paths = self._paths(work)
        try:
            self._call("append", str(self._folder(work) / "job"), work.request.id.encode())
            for path, there in paths.items():
                self._upload(Path(path), there)
            check_unchanged(work.sources)
        except (OSError, NexttakeError) as error:
            self._faults[work.request.id] = from_os(error) if isinstance(error, OSError) else error
            self._call("clear", str(self._folder(work)))
        request = work.request.model_copy(update={key: str(paths[path]) for key, path in named(work.request).items()})
        place = work.destination._replace(folder=Path(self._folder(work)))
        return work._replace(request=request, destination=place, sources={})

    def _brought_home(self, message: Any) -> object | None:
        match message:
            case Call(number, method, arguments):
                try:
                    outcome = getattr(Store(self._settings.sessions), method)(*arguments)
                except Exception as error:
                    outcome = error
                self._call("answer", number, pickle.dumps(outcome))
                return None
            case Take():
                return None if message.id in self._faults else self._fetched(message)
            case Done() | Error():
                work = self._works.pop(message.id)
                self._actor.clear.remote(str(self._folder(work)))
                if fault := self._faults.pop(message.id, None):
                    return Error.of(message.id, fault)
                for path, there in self._paths(work).items():
                    if isinstance(message, Error):
                        message = message.model_copy(update={"message": message.message.replace(str(there), path)})
        return message  # type: ignore[no-any-return]

    def _fetched(self, take: Take) -> Take | None:
        folder = self._works[take.id].destination.folder
        drafts = {key: there for key in FILE_KEYS if (there := getattr(take, key))}
        try:
            for there in set(drafts.values()):
                with (folder / PurePosixPath(there).name).open("xb") as file:
                    while file.write(self._call("read", there, file.tell())) == CHUNK:
                        pass
                    file.flush()
                    os.fsync(file.fileno())
        except (OSError, NexttakeError) as error:
            self._faults[take.id] = from_os(error) if isinstance(error, OSError) else error
            return None
        return take.model_copy(update={key: str(folder / PurePosixPath(there).name) for key, there in drafts.items()})
