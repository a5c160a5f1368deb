"""The acoustic prior: where in time and frequency the stem is the thing to change."""

import torch.nn.functional as F
from torch import Tensor

from nexttake.daemon.polyphonia.attention import Guide
from nexttake.daemon.polyphonia.mel import BANK, magnitudes, mel_power

GRIDS = 3


def ratio_mask(stem: Tensor, rest: Tensor | None) -> Tensor:
    """Eq. 9, from waveforms: frames x bands.

    With no rest it would be 1 everywhere, and nothing would hold the melody. A stem heard alone is therefore set
    against its own mean spectrum.
    """
    power = mel_power(stem)
    rival = power.mean(0) + 1e-3 * power.mean() if rest is None else mel_power(rest)
    return (power / (power + rival + 1e-10)).sqrt()


def normalised_mask(stem: Tensor) -> Tensor:
    """The paper's G_norm: the stem's magnitude, scaled to run from 0 to 1."""
    level = magnitudes(stem) @ BANK
    return (level - level.min()) / (level.max() - level.min() + 1e-10)


def guide(mask: Tensor, latent: Tensor, token_mask: Tensor) -> Guide:
    """The mask averaged onto each attention grid and flattened time-major, and its product with the token mask."""
    (height, width), gates = latent.shape[-2:], {}
    for _ in range(GRIDS):
        height, width = (height + 1) // 2, (width + 1) // 2
        gates[height * width] = F.adaptive_avg_pool2d(mask[None], (height, width)).reshape(-1, 1)
    return Guide(gates, {size: gate * token_mask for size, gate in gates.items()})
