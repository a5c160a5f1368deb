"""DDIM inversion, and the calibrated edit from it (Polyphonia, Algorithm 1)."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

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


def _recorded(
    unet: UNet, blocks: frozenset[str], source: Context, z: Tensor, timestep: Tensor, record_only: bool
) -> tuple[Tensor, list[Tensor]]:
    """The noise, and what the interpolated layers saw."""
    record: list[Tensor] = []
    return unet(z, timestep, Pass(source, blocks, record), record_only), record


def _calibrated(
    unet: UNet,
    blocks: frozenset[str],
    target: Context,
    guide: Guide,
    record: list[Tensor],
    z: Tensor,
    timestep: Tensor,
    strength: Tensor,
) -> Tensor:
    noise: Tensor = unet(z, timestep, Pass(target, blocks, source=iter(record), guide=guide, strength=strength))
    return noise


class Sampler:
    """`source` is the context of the source's prompt."""

    def __init__(self, unet: UNet, steps: list[Step], method: Method, source: Context) -> None:
        self._unet, self._steps, self._method, self._source = unet, steps, method, source

    def invert(self, z: Tensor, stepped: Callable[[], None]) -> Inversion:
        latents, records, size = [z], {}, 0
        for i, step in enumerate(self._steps):
            noise, record = self._recorded(z, z.new_full((1,), step.timestep), False)
            latents.append(z := moved(z, noise, step.clean, step.noisy))
            size += sum(seen.nbytes for seen in record)
            if size <= RECORD_BYTES:
                records[i] = record
            stepped()
        return Inversion(torch.cat(latents), records)

    def edit(self, z: Tensor, inversion: Inversion, target: Context, guide: Guide) -> Iterator[Tensor]:
        """Yields the takes' latents after each step. The caller may change one in place before the next step."""
        unet, method = self._unet, self._method
        fixed = unet, method.blocks, target, unet.arranged(guide, z.shape[3])
        for done, (i, step) in enumerate(reversed(list(enumerate(self._steps)))):
            timestep = z.new_full((1,), step.timestep)
            record = inversion.records.get(i) or self._recorded(inversion.latents[i : i + 1], timestep, True)[1]
            strength = method.strength * SCHEDULES[method.schedule](done / max(len(self._steps) - 1, 1))
            noise = unet.graphs(_calibrated, *fixed, record, z, timestep, z.new_full((), strength))
            negative, positive = noise.chunk(2)
            yield (z := moved(z, torch.lerp(negative, positive, method.guidance), step.noisy, step.clean))

    def _recorded(self, z: Tensor, timestep: Tensor, record_only: bool) -> tuple[Tensor, list[Tensor]]:
        return self._unet.graphs(_recorded, self._unet, self._method.blocks, self._source, z, timestep, record_only)
