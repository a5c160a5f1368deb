"""The composer's SSM layers on a CPU. One note reads all their weights, so takes that step together share that."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import torch

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.kernels.lanes import kernel, scratch
from nexttake.daemon.kernels.matmul import SMALL
from nexttake.daemon.pco_mamba.kernels.mixer import Weights, add_projected, mix, packed, project, recur
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba

MOST_ROWS = 8
STACKED = (
    f"Tuple(({SMALL}[:, :, :, ::1], {SMALL}[:, :, :, ::1], f4[:, :, ::1], f4[:, :, :, ::1], f4[:, :, ::1], f4[:, ::1]))"
)


class Layers(NamedTuple):
    """Their states, by layer; in a batch, first by row."""

    conv: Floats
    hidden: Floats


class Batch(Protocol):
    def step(self, x: Floats, rows: Ints) -> None:
        """One note for each of these rows. Changes x, rows x dim, in place."""

    def states(self) -> list[Layers]: ...


@kernel()
def _layer(weights: Weights, i: int) -> Weights:
    return weights[0][i], weights[1][i], weights[2][i], weights[3][i], weights[4][i], weights[5][i]


@kernel(f"void(f4[:, ::1], {STACKED}, f4[:, :, ::1], f4[:, :, :, ::1])")
def _read(x: Floats, weights: Weights, conv: Floats, hidden: Floats) -> None:
    for i in range(len(conv)):
        mix(x, x, x, _layer(weights, i), 0, conv[i], hidden[i])


@kernel(f"void(f4[:, ::1], i8[::1], {STACKED}, f4[:, :, :, ::1], f4[:, :, :, :, ::1])")
def _step(x: Floats, rows: Ints, weights: Weights, conv: Floats, hidden: Floats) -> None:
    mixed = scratch(len(x), weights[1].shape[2])
    for i in range(conv.shape[1]):
        layer = _layer(weights, i)
        projected = project(x, layer)
        for j, row in enumerate(rows):
            recur(mixed[j : j + 1], projected[j : j + 1], layer, 0, conv[row, i], hidden[row, i])
        add_projected(x, x, mixed, layer)


def _stacked(groups: Iterable[Iterable[Floats]]) -> list[Floats]:
    """Their first arrays as one, then their second, and so on: copies made through torch, which aligns them."""
    return [torch.stack(list(map(torch.from_numpy, part))).numpy() for part in zip(*groups, strict=True)]


class FusedBatch(NamedTuple):
    weights: Weights
    layers: Layers

    def step(self, x: Floats, rows: Ints) -> None:
        _step(x, rows, self.weights, *self.layers)

    def states(self) -> list[Layers]:
        return list(map(Layers, *self.layers))


class Trunk:
    def __init__(self, layers: list[ComplexMamba]) -> None:
        a, b, c, d, e, f = _stacked(packed(layer, small=True) for layer in layers)
        self.weights: Weights = a, b, c, d, e, f
        self.blank = Layers(*(part.numpy() for part in layers[0].initial_state(len(layers))))

    def read(self, x: Floats, state: Layers) -> Layers:
        """Changes x, notes x dim, in place, and returns the state after them."""
        after = Layers(*(part[0] for part in _stacked([state])))
        _read(x, self.weights, *after)
        return after

    def batch(self, states: list[Layers]) -> Batch:
        """Of up to MOST_ROWS, which it leaves as they are. A row's results do not depend on the others."""
        return FusedBatch(self.weights, Layers(*_stacked(states)))
