"""Polyphonia end to end: separate, invert, edit, vocode, swap. Memory does not depend on the region's length."""

import gc
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
import safetensors.torch
import torch

from nexttake.bridge import VERSION
from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import Frames
from nexttake.daemon.audio.tape import Tape, scratch_tape
from nexttake.daemon.crew import Alone, Crew, Progress
from nexttake.daemon.models import stamp
from nexttake.daemon.polyphonia import finishing, mel, separators, source, windows
from nexttake.daemon.polyphonia.backbone import Backbone
from nexttake.daemon.polyphonia.cache import Cache
from nexttake.daemon.polyphonia.layers import fastest_dtype
from nexttake.daemon.polyphonia.painting import Brief, Painter
from nexttake.daemon.polyphonia.prompts import Prompts
from nexttake.daemon.polyphonia.sampler import Method
from nexttake.daemon.polyphonia.text import Encoded, TextEncoders
from nexttake.daemon.polyphonia.tiling import Tiling

SEPARATORS = {"demucs": separators.demucs, "unmix": separators.open_unmix}
FINISHING_COST = 16  # of a take, in UNet rows


class Order(NamedTuple):
    prompts: Prompts
    method: Method
    seeds: list[int]
    alone: bool = False  # the model hears the stem, not the mix
    mask: Literal["irm", "norm"] = "irm"
    output: Literal["swap", "mix"] = "swap"


class Engine:
    def __init__(self, device: torch.device, cache: Cache, dtype: torch.dtype | None = None) -> None:
        self._device, self._cache, self._dtype = device, cache, dtype or fastest_dtype(device)
        self._loaded: dict[str, Painter] = {}
        # Beside a CPU's minutes these are quick to load again, and the text encoders are half the checkpoint.
        kept = lru_cache(int(device.type != "cpu"))
        self._text = kept(lambda weights, version: TextEncoders(weights))
        self._separator = kept(lambda prior, weights, version: SEPARATORS[prior](weights, device))
        self._encoded = lru_cache(32)(self._encode)

    @contextmanager
    def separate(
        self, mix: Frames, rate: int, stem: str, prior: str, weights: Path | None, progress: Progress
    ) -> Iterator[Frames]:
        """`weights` is None for the prior that needs none."""
        facts, (frames, channels) = source.facts(mix, rate), mix.shape

        def write(file: IO[bytes]) -> None:
            separator = self._separator(prior, weights, stamp(weights)) if weights else separators.naive
            tape = Tape(file, channels)
            for block in separators.separated(separator, mix, rate, stem, facts.deviation):
                if not np.isfinite(block).all():
                    raise NexttakeError(f"The {prior} separation is not finite; try another prior.", "failed")
                tape.append(block)
                progress(tape.shape[0] / frames)

        with self._cache.open((VERSION, facts.digest, stem, prior, weights and stamp(weights)), write) as file:
            yield Tape(file, channels)

    def edit(
        self,
        mix: Frames,
        stem: Frames,
        rate: int,
        order: Order,
        weights: Path,
        progress: Progress,
        crew: Crew | None = None,
    ) -> Iterator[tuple[int, finishing.Block]]:
        """Each take's blocks in turn, with the take's number. The crew's workers call `paint`."""
        with ExitStack() as stack:
            heard = source.prepared(mix, stem, rate, order.alone, stack.enter_context(scratch_tape(2)))
            plan = windows.plan(heard.active | (order.output == "mix"))
            version, takes = stamp(weights), len(order.seeds)
            brief = Brief(
                self.encoded(weights, order.prompts), order.method, order.mask == "norm", order.prompts.source
            )
            backbone = self.painter(weights).backbone
            done = 1 / (1 + FINISHING_COST * takes / (order.method.steps * (1 + 2 * takes)))  # once all is painted
            step = (1 - done) / (2 * len(plan) * takes)

            progress(0)
            spectra = [stack.enter_context(scratch_tape(mel.BANDS)) for _ in order.seeds]
            tiling = Tiling(heard, plan, brief, order.seeds, VERSION + version)
            tiling.paint(crew or Alone(partial(self.paint, weights)), spectra, lambda share: progress(share * done))
            for take, spectrum in enumerate(spectra):
                with scratch_tape(1) as output:
                    for audio in finishing.vocoded(backbone, spectrum, plan):
                        output.append(audio)
                        progress(done := min(done + step, 1))
                    for block in (finishing.whole if order.output == "mix" else finishing.swapped)(heard, output):
                        progress(done)
                        yield take, block

    def paint(self, weights: Path, patch: bytes, progress: Progress) -> bytes:
        painted = self.painter(weights).paint(pickle.loads(patch), progress)
        return safetensors.torch.save({key: value.contiguous() for key, value in painted.items()})

    def encoded(self, weights: Path, prompts: Prompts) -> Encoded:
        return self._encoded(weights, stamp(weights), prompts)

    def _encode(self, weights: Path, version: str, prompts: Prompts) -> Encoded:
        encoded = self._text(weights, version).encode(prompts)
        if self._device.type == "cpu":
            gc.collect()
        return encoded

    def painter(self, weights: Path) -> Painter:
        if (version := stamp(weights)) not in self._loaded:
            self._loaded.clear()
            identity = VERSION, version, self._device.type, self._dtype
            self._loaded[version] = Painter(Backbone(weights, self._device, self._dtype), self._cache, identity)
            gc.collect()  # diffusers' own UNet, whose weights have been repacked
        return self._loaded[version]
