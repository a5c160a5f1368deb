"""The retrieval library (PCo-Mamba, Eq. 7): sampled pianos, indexed by how the listener hears them."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from nexttake.bridge import VERSION
from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import Floats, rms
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.pco_mamba.hearing import Ear
from nexttake.daemon.pco_mamba.networks import weights_file
from nexttake.daemon.pco_mamba.networks.listener import Listener
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.pco_mamba.voices import NO_VOICES, Piano, play, strike

Arrays = dict[str, NDArray[Any]]

SHIPPED = Path(__file__).parent / "pianos"
DEFAULT_PIANO = "salamander"
BEST_N, THRESHOLD = 3, 0.8
TOUCHES = (-15, 0, 15)  # each piano has an entry for soft, medium and hard playing


class Retrieved(NamedTuple):
    piano: str  # the one that sounds: layered pianos would phase
    embedding: Floats  # for FiLM


def aggregate(query: Floats, embeddings: Floats) -> tuple[int, Floats]:
    """The nearest entry, and the similarity-weighted mean of the best ones above the threshold, or that entry alone."""
    similarity = embeddings @ query
    best = np.argsort(-similarity, kind="stable")[:BEST_N]
    near = best[similarity[best] > THRESHOLD]
    mean = similarity[near] @ embeddings[near] if len(near) else embeddings[best[0]]
    return int(best[0]), mean / np.linalg.norm(mean)


class Library:
    """Decoded pianos and their entries are kept in `cache`. One piano at a time is in memory."""

    def __init__(self, ear: Ear, cache: Path) -> None:
        self._ear, self._cache = ear, cache
        self._listener = hashlib.sha256(weights_file(Listener).read_bytes()).hexdigest()
        self._files = {folder.name: sorted(folder.glob("*.ogg")) for folder in sorted(SHIPPED.iterdir())}
        self._loaded: dict[str, Piano] = {}
        self._entries: dict[str, Floats] = {}

    def check(self, name: str | None) -> None:
        if name is not None and name not in self._files:
            raise NexttakeError(f"There is no piano {name!r}; choose from {', '.join(self._files)}.")

    def piano(self, name: str) -> Piano:
        if name not in self._loaded:
            self._loaded.clear()
            self._loaded[name] = Piano(
                **self._cached(name, "samples", lambda: Piano.decoded(self._files[name])._asdict())
            )
        return self._loaded[name]

    def retrieve(self, query: Floats, only: str | None = None) -> Retrieved:
        names = [only] if only else list(self._files)
        for name in names:
            if name not in self._entries:
                self._entries[name] = self._cached(name, "entries", partial(self._embed, name))["entries"]
        nearest, embedding = aggregate(query, np.concatenate([self._entries[name] for name in names]))
        return Retrieved(names[nearest // len(TOUCHES)], embedding)

    def _embed(self, name: str) -> Arrays:
        """Each piano plays the same phrase to the listener."""
        piano, step, queries = self.piano(name), np.arange(24), []
        for touch in TOUCHES:
            phrase = notes_of(step * 0.125, 0.6, 40 + step * 17 % 48, 45 + touch + step * 29 % 55)
            audio, _ = play(piano, strike(piano, NO_VOICES, phrase, 0), 0, 4 * RATE)
            queries.append(self._ear.transcript(self._ear.hear(self._ear.start(RATE, 0), audio / rms(audio))).query)
        return {"entries": np.stack(queries)}

    def _cached(self, name: str, kind: str, make: Callable[[], Arrays]) -> Arrays:
        source = repr((VERSION, self._listener, [(path.name, path.stat().st_size) for path in self._files[name]]))
        stamp = np.frombuffer(hashlib.sha256(source.encode()).digest(), np.uint8)
        path = self._cache / f"{name}-{kind}.safetensors"
        self._cache.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            with suppress(OSError, SafetensorError, KeyError):  # a missing or damaged entry is made again
                arrays = load_file(path)
                if np.array_equal(arrays.pop("stamp"), stamp):
                    return arrays
            arrays = {key: np.ascontiguousarray(value) for key, value in make().items()}  # safetensors ignores strides
            save_file({**arrays, "stamp": stamp}, path)
        return arrays
