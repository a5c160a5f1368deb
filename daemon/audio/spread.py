"""Spreads a mono sound over channels."""

import torch
from torch import Tensor


def channel_gains(coherent: Tensor, power: Tensor, lead: Tensor) -> Tensor:
    """Complex gains, from each channel's covariance with the downmix and its power, both over the downmix's power.

    What is not in phase with the downmix goes in quadrature, ahead or behind by the sign of `lead`. That keeps each
    channel's level, the width, and a mono sum free of comb filtering.
    """
    # The margin keeps rounding from widening channels that are copies of each other.
    return torch.complex(coherent, (power - 1.0001 * coherent**2).clamp(min=0).sqrt() * (8 * lead).tanh())
