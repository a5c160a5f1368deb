"""The stereo or wider image: a fixed filter for each channel, which spreads the mono piano as the prompt is spread."""

from collections.abc import Iterable

import torch
from torch import Tensor

from nexttake.daemon.audio.spread import channel_gains
from nexttake.daemon.pco_mamba.networks.performer import BANDS, band_weights


def _filters(coherent: Tensor, power: Tensor, lead: Tensor) -> Tensor:
    """channel x band -> channel x bin."""
    return channel_gains(*(x @ band_weights().T for x in (coherent, power, lead.sign())))


def measured(channels: Iterable[Tensor], downmix: Tensor) -> Tensor:
    """From the spectra, frames x bins, of a recording's channels and of their downmix."""
    weights, conjugate = band_weights(), downmix.conj().resolve_conj()
    pairs = torch.stack([torch.stack([(x * conjugate).sum(0), (x * x.conj()).sum(0)]) for x in channels])
    reference = (downmix * conjugate).sum(0).real @ weights + 1e-12
    return _filters(*(x @ weights / reference for x in (pairs[:, 0].real, pairs[:, 1].real, pairs[:, 0].imag)))


def at_the_keyboard() -> Tensor:
    """For a prompt with no sound of its own: a little width, with the bass to the left."""
    sides, band = torch.tensor([[1.0], [-1.0]]), torch.arange(BANDS)
    coherent = 1 + sides * ((12 - band) / 60).clamp(min=-0.1)
    return _filters(coherent, coherent**2 + 0.15 * (band / 6).clamp(max=1), sides * (band * 1.3).sin())
