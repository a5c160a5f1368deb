"""DDIM inversion, and the calibrated edit from it (Polyphonia, Algorithm 1)."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from nexttake.daemon.kernels.graphs import graphed
from nexttake.daemon.polyphonia.attention import Context, Guide, Pass
from nexttake.daemon.polyphonia.unet import UNet

RECORD_BYTES = 1_500_000_000  # enough for the paper's settings; what does not fit is computed again when needed
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
}


class Method(NamedTuple):
    """The defaults are the paper's."""

    steps: int = 100
    guidance: float = 3.5
    strength: float = 2.5
    schedule: str = "constant"
    blocks: frozenset[str] = frozenset({"down"})


class Step(NamedTuple):
    timestep: int
    clean: float  # the cumulative alphas at the step's two ends
    noisy: float


class Inversion(NamedTuple):
    latents: Tensor  # steps + 1 of them, from the source's to the noisiest
    records: dict[int, list[Tensor]]  # by step: what the interpolated layers saw


def ddim_steps(alphas: Tensor, offset: int, count: int) -> list[Step]:
    """In rising noise."""
    stride = len(alphas) // count
    timesteps = range(offset, offset + count * stride, stride)
    return [Step(t, float(alphas[max(t - stride, 0)]), float(alphas[t])) for t in timesteps]


def moved(z: Tensor, noise: Tensor, start: float, end: float) -> Tensor:
    return math.sqrt(end / start) * (z - math.sqrt(1 - start) * noise) + math.sqrt(1 - end) * noise


class Sampler:
    """`source` is the context of the source's prompt."""

    def __init__(self, unet: UNet, steps: list[Step], method: Method, source: Context) -> None:
        self._unet, self._steps, self._method, self._source = unet, steps, method, source

    def invert(self, z: Tensor, stepped: Callable[[], None]) -> Inversion:
        latents, records, size, recorded = [z], {}, 0, graphed(self._recorded, z.device)
        for i, step in enumerate(self._steps):
            noise, *record = recorded(z, z.new_full((1,), step.timestep))
            latents.append(z := moved(z, noise, step.clean, step.noisy))
            size += sum(seen.nbytes for seen in record)
            if size <= RECORD_BYTES:
                records[i] = record
            stepped()
        return Inversion(torch.cat(latents), records)

    def edit(self, z: Tensor, inversion: Inversion, target: Context, guide: Guide) -> Iterator[Tensor]:
        """Yields the takes' latents after each step. The caller may change one in place before the next step."""
        method, recorded = self._method, graphed(partial(self._recorded, record_only=True), z.device)
        calibrated = graphed(partial(self._calibrated, target, self._unet.arranged(guide, z.shape[3])), z.device)
        for done, (i, step) in enumerate(reversed(list(enumerate(self._steps)))):
            timestep = z.new_full((1,), step.timestep)
            record = inversion.records.get(i) or recorded(inversion.latents[i : i + 1], timestep)[1:]
            strength = method.strength * SCHEDULES[method.schedule](done / max(len(self._steps) - 1, 1))
            (noise,) = calibrated(z, timestep, z.new_full((), strength), *record)
            yield (z := moved(z, noise, step.noisy, step.clean))

    def _recorded(self, z: Tensor, timestep: Tensor, record_only: bool = False) -> list[Tensor]:
        """The noise, then what the interpolated layers saw."""
        record: list[Tensor] = []
        return [self._unet(z, timestep, Pass(self._source, self._method.blocks, record), record_only), *record]

    def _calibrated(
        self, target: Context, guide: Guide, z: Tensor, timestep: Tensor, strength: Tensor, *record: Tensor
    ) -> list[Tensor]:
        run = Pass(target, self._method.blocks, source=iter(record), guide=guide, strength=strength)
        negative, positive = self._unet(z, timestep, run).chunk(2)
        return [torch.lerp(negative, positive, self._method.guidance)]
