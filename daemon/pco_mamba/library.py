"""The retrieval library (PCo-Mamba, Eq. 7): sampled pianos, indexed by how the listener hears them."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from nexttake.bridge import VERSION
from nexttake.daemon.audio.arrays import Floats, rms
from nexttake.daemon.audio.notes import Notes, notes_of
from nexttake.daemon.pco_mamba import fingerprint
from nexttake.daemon.pco_mamba.hearing import Ear
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.pco_mamba.shelf import DEFAULT_PIANO, cached, check_piano, folders, samples
from nexttake.daemon.pco_mamba.voices import Piano, dry
from nexttake.daemon.whole import write_whole

Arrays = dict[str, NDArray[Any]]

LOADED = 3  # pianos in memory
BEST_N, THRESHOLD = 3, 0.8
TOUCHES = (-15, 0, 15)  # each piano has an entry for soft, medium and hard playing


def aggregate(query: Floats, embeddings: Floats) -> Floats:
    """The similarity-weighted mean of the best entries above the threshold, or else the nearest alone."""
    similarity = embeddings @ query
    best = np.argsort(-similarity, kind="stable")[:BEST_N]
    near = best[similarity[best] > THRESHOLD]
    mean = similarity[near] @ embeddings[near] if len(near) else embeddings[best[0]]
    return np.asarray(mean / np.linalg.norm(mean))


def entries(ear: Ear, piano: Piano) -> Floats:
    """Each piano plays the same phrase to the listener."""
    step, queries = np.arange(24), []
    for touch in TOUCHES:
        phrase = notes_of(step * 0.125, 0.6, 40 + step * 17 % 48, 45 + touch + step * 29 % 55)
        audio = dry(piano, phrase, 0, 0, 4 * RATE)
        queries.append(ear.transcript(ear.hear(ear.start(RATE, 0), audio / rms(audio))).query)
    return np.stack(queries)


class Library:
    """The shipped pianos and those in `own`. Decoded samples and index entries are kept in `cache`."""

    def __init__(self, ear: Ear, listener: str, cache: Path, own: Path | None = None) -> None:
        """`listener` is the stamp of the ear's weights."""
        self._ear, self._listener, self._cache, self._own = ear, listener, cache, own
        self._piano = lru_cache(LOADED)(
            lambda folder, _: Piano(**self._cached(folder, "samples", lambda: Piano.decoded(samples(folder))._asdict()))
        )
        self._index = lru_cache(None)(
            lambda folder, _: self._cached(folder, "index", partial(self._embed, folder.name))
        )

    def check(self, name: str | None) -> None:
        check_piano(name, self._own)

    def piano(self, name: str) -> Piano:
        """A session's piano may since have been removed; the default then stands in."""
        folder = (known := folders(self._own)).get(name, known[DEFAULT_PIANO])
        return self._piano(folder, folder.stat().st_mtime_ns)

    def index(self, name: str) -> Arrays:
        folder = folders(self._own)[name]
        return self._index(folder, folder.stat().st_mtime_ns)

    def nearest(self, mono: Floats, notes: Notes, cents: float) -> str:
        """The piano that is to sound: layered pianos would phase. `mono` is at the performer's rate."""
        names = list(folders(self._own))
        return names[fingerprint.nearest(mono, notes, cents, [self.index(name)["print"] for name in names])]

    def embedding(self, query: Floats, only: str | None = None) -> Floats:
        """For FiLM."""
        entries = [self.index(name)["entries"] for name in ([only] if only else folders(self._own))]
        return aggregate(query, np.concatenate(entries))

    def _embed(self, name: str) -> Arrays:
        return {"entries": entries(self._ear, self.piano(name)), "print": fingerprint.of_piano(self.piano(name))}

    def _cached(self, folder: Path, kind: str, make: Callable[[], Arrays]) -> Arrays:
        source = repr((VERSION, self._listener, [(path.name, path.stat().st_size) for path in samples(folder)]))
        stamp = np.frombuffer(hashlib.sha256(source.encode()).digest(), np.uint8)
        path = cached(self._cache, folder, kind)
        self._cache.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            with suppress(OSError, SafetensorError, KeyError):  # a missing or damaged entry is made again
                arrays = load_file(path)
                if np.array_equal(arrays.pop("stamp"), stamp):
                    return arrays
            arrays = {key: np.ascontiguousarray(value) for key, value in make().items()}  # safetensors ignores strides
            with suppress(OSError):  # a full cache costs only time
                write_whole(path, save({**arrays, "stamp": stamp}))
        return arrays
