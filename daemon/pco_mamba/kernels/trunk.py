"""The composer's SSM layers, for a stream of notes: as fused kernels on a CPU, and as a CUDA graph."""

from typing import Any

import torch
from torch import Tensor

from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.kernels.graphs import graphed
from nexttake.daemon.pco_mamba.kernels.mixer import mix, packed
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba, State

Layers = list[Any]  # each one's convolution and SSM state, as its trunk keeps them


class FusedTrunk:
    def __init__(self, layers: list[ComplexMamba]) -> None:
        self._weights = [packed(layer) for layer in layers]
        self.blank: Layers = [tuple(part[0].numpy() for part in layer.initial_state(1)) for layer in layers]

    def read(self, x: Floats, states: Layers) -> None:
        """notes x dim. Changes both in place."""
        for weights, (conv, hidden) in zip(self._weights, states, strict=True):
            mix(x, x, x, weights, 0, conv, hidden)


class GraphedTrunk:
    def __init__(self, layers: list[ComplexMamba], device: torch.device) -> None:
        self._layers, self._device = [layer.to(device) for layer in layers], device
        self.blank: Layers = [tuple(layer.initial_state(1)) for layer in self._layers]
        self._one_note = graphed(self._step, device)

    def read(self, x: Floats, states: Layers) -> None:
        step = self._one_note if len(x) == 1 else self._step
        y, *parts = step(torch.from_numpy(x)[None].to(self._device), *(part for state in states for part in state))
        x[:], states[:] = y[0].cpu().numpy(), zip(parts[::2], parts[1::2], strict=True)

    def _step(self, x: Tensor, *parts: Tensor) -> list[Tensor]:
        carried: list[Tensor] = []
        for layer, conv, hidden in zip(self._layers, parts[::2], parts[1::2], strict=True):
            x, state = layer.carry(x, State(conv, hidden))
            carried += state
        return [x, *carried]


def copied(states: Layers) -> Layers:
    """Tensors are never changed, so they are shared. Arrays are copied through torch, which aligns them."""
    return [
        tuple(x if isinstance(x, Tensor) else torch.from_numpy(x).clone().numpy() for x in state) for state in states
    ]
