"""The composers: the shipped one, and those that the user has taught. Each of these is a folder with its weights."""

from functools import lru_cache
from pathlib import Path

import torch

from nexttake.daemon.kernels.compilers import CPU
from nexttake.daemon.pco_mamba import shelf
from nexttake.daemon.pco_mamba.kernels.composer import FusedComposer
from nexttake.daemon.pco_mamba.networks import trained, weights_file
from nexttake.daemon.pco_mamba.networks.composer import Composer

LOADED = 4


class Authors:
    def __init__(self, weights: Path | None = None, own: Path | None = None, device: torch.device = CPU) -> None:
        self.default, self._own = FusedComposer(trained(Composer, weights), device), own
        self._loaded = lru_cache(LOADED)(lambda folder, _: FusedComposer(trained(Composer, folder), device))

    def check(self, name: str | None) -> None:
        shelf.check_composer(name, self._own)

    def named(self, name: str | None) -> tuple[FusedComposer, str]:
        """With a stamp that changes when it is taught again. For one that was removed, the default stands in."""
        if not name or not (folder := shelf.composers(self._own).get(name)):
            return self.default, ""
        stamp = f"{name}/{weights_file(Composer, folder).stat().st_mtime_ns}"
        return self._loaded(folder, stamp), stamp
