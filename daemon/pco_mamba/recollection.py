"""What the flow got wrong about the prompt, recalled whenever the take sounds like that moment.

The flow has never heard this piano. The prompt shows how each of its keys and chords differs from the library's, and a
take plays many of them again. So each band keeps a kernel ridge regression from the prior's sound to the flow's error.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from nexttake.daemon.pco_mamba.networks.performer import band_weights

FINER, POOLED, AXES, MUSICAL = 4, 4, 8, 36  # parts of a band; frames in a moment; of a chord; bands that show a chord
# Chosen on simulated recordings of the validation pieces.
LEVEL, CHORD, SHARPNESS, RIDGE, LARGEST = 0.2, 0.06, 1.7, 1.0, 2.0
AT_ONCE = 12  # bands, whose likenesses stay in cache
PARTS = band_weights(FINER)
TAPER = 1 - (torch.arange(2 * FINER + 1) - FINER).abs() / (FINER + 1)


class Recollection(NamedTuple):
    axes: Tensor  # MUSICAL x AXES: those along which the prompt's spectra differ most
    moments: Tensor  # band, trait, moment
    weights: Tensor  # band, moment, 1


def _shape(levels: Tensor) -> Tensor:
    return levels[:, :MUSICAL] - levels[:, :MUSICAL].mean(1, keepdim=True)


def _traits(power: Tensor, levels: Tensor, transfer: Tensor, axes: Tensor) -> Tensor:
    """band, frame, trait: where in the band the power lies, how loud it is among its neighbours, and the chord."""
    shares = F.pad(power @ PARTS.to(power.device), (FINER, FINER)).unfold(1, len(TAPER), FINER) * TAPER.to(power.device)
    shares = (shares / (shares.sum(-1, keepdim=True) + 1e-12)).sqrt()
    around = F.pad(levels[None], (2, 2), "replicate")[0].unfold(1, 5, 1)[..., [0, 1, 3, 4]] - levels[..., None]
    own = torch.stack([levels + 2, levels[:, :MUSICAL].mean(1, keepdim=True).expand_as(levels) + 2, transfer], -1)
    chord = (_shape(levels) @ axes)[:, None].expand(*levels.shape, -1)
    return torch.cat([shares, LEVEL * around, LEVEL * own, CHORD * chord], -1).transpose(0, 1)


def _factors(traits: Tensor, moments: Tensor) -> tuple[Tensor, Tensor]:
    """Their product is -SHARPNESS * the squared distance."""
    ours = torch.cat([2 * traits, -traits.square().sum(-1, keepdim=True), -torch.ones_like(traits[..., :1])], -1)
    theirs = torch.cat([moments, torch.ones_like(moments[:, :1]), moments.square().sum(1, keepdim=True)], 1)
    return SHARPNESS * ours, theirs


def _likeness(ours: Tensor, theirs: Tensor) -> Tensor:
    return torch.bmm(ours, theirs).clamp_(min=-30).exp_()


def fitted(power: Tensor, levels: Tensor, transfer: Tensor, true: Tensor) -> Recollection:
    """From frames of the prior's power spectrum and levels, of the flow's gains, and of the prompt's levels."""
    shape = _shape(levels) - _shape(levels).mean(0)
    axes = torch.linalg.eigh((shape.T @ shape).cpu())[1][:, -AXES:].to(levels.device)
    errors = (true - levels - transfer).clamp(-LARGEST, LARGEST).T[:, None]
    moments, errors = (
        F.avg_pool1d(x, POOLED, ceil_mode=True) for x in (_traits(power, levels, transfer, axes).mT, errors)
    )
    likeness = _likeness(*_factors(moments.mT, moments))
    likeness.diagonal(0, 1, 2).add_(RIDGE)
    solver = "cpu" if likeness.is_mps else likeness.device
    weights = torch.cholesky_solve(errors.mT.to(solver), torch.linalg.cholesky(likeness.to(solver)))
    return Recollection(axes.contiguous(), moments.contiguous(), weights.to(levels.device).contiguous())


def recalled(memory: Recollection, power: Tensor, levels: Tensor, transfer: Tensor) -> Tensor:
    """frame x band: nepers to add to the flow's gains. Far from every moment of the prompt, it is 0."""
    ours, theirs = _factors(_traits(power, levels, transfer, memory.axes), memory.moments)
    few = zip(*(torch.split(x, AT_ONCE) for x in (ours, theirs, memory.weights)), strict=True)
    return torch.cat([_likeness(*factors) @ weights for *factors, weights in few])[..., 0].T
