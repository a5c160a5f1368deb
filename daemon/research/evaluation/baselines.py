"""The editing methods that share Polyphonia's backbone, with the settings in its paper's appendix."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from nexttake.daemon.polyphonia.attention import Conditioning, Context, Pass
from nexttake.daemon.polyphonia.sampler import Step, moved
from nexttake.daemon.polyphonia.unet import UNet

SOURCE_GUIDANCE = 3.0
Predictor = Callable[[Tensor, Step], Tensor]


def _noise(unet: UNet, context: Context, z: Tensor, timestep: Tensor) -> Tensor:
    noise: Tensor = unet(z, timestep, Pass(context))
    return noise


def guided(unet: UNet, rows: Conditioning, guidance: float) -> Predictor:
    context = unet.context(rows)

    def predict(z: Tensor, step: Step) -> Tensor:
        negative, positive = unet.graphs(_noise, unet, context, z, z.new_full((1,), step.timestep)).chunk(2)
        return torch.lerp(negative, positive, guidance)

    return predict


def _noised(z: Tensor, alpha: float) -> Tensor:
    return math.sqrt(alpha) * z + math.sqrt(1 - alpha) * torch.randn_like(z)


def _spread(step: Step) -> float:
    return math.sqrt((1 - step.clean) / (1 - step.noisy) * (1 - step.noisy / step.clean))


def _mean(z: Tensor, step: Step, predict: Predictor) -> Tensor:
    """Of DDPM's reverse step."""
    noise = predict(z, step)
    clean = (z - math.sqrt(1 - step.noisy) * noise) / math.sqrt(step.noisy)
    return math.sqrt(step.clean) * clean + math.sqrt(1 - step.clean - _spread(step) ** 2) * noise


def sdedit(z: Tensor, steps: list[Step], source: Predictor, target: Predictor) -> Tensor:
    """From half-way."""
    steps = steps[: max(len(steps) // 2, 1)]
    z = _noised(z, steps[-1].noisy)
    for step in reversed(steps):
        z = _mean(z, step, target) + _spread(step) * torch.randn_like(z)
    return z


def ddim_inversion(z: Tensor, steps: list[Step], source: Predictor, target: Predictor) -> Tensor:
    for step in steps:
        z = moved(z, source(z, step), step.clean, step.noisy)
    for step in reversed(steps):
        z = moved(z, target(z, step), step.noisy, step.clean)
    return z


def ddpm_inversion(z: Tensor, steps: list[Step], source: Predictor, target: Predictor) -> Tensor:
    """From half-way, with the noise that leads the source's prompt exactly back to the source."""
    steps = steps[: max(len(steps) // 2, 1)]
    path = [z, *(_noised(z, step.noisy) for step in steps)]
    z = path[-1]
    for i, step in reversed(list(enumerate(steps))):
        z = _mean(z, step, target) + path[i] - _mean(path[i + 1], step, source)
    return z


METHODS = {"sdedit": (sdedit, 12.0), "ddim": (ddim_inversion, 5.0), "ddpm": (ddpm_inversion, 12.0)}  # and guidance
