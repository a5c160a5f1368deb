"""The composer: a stack of complex Mamba layers that takes one step per note.

A note is four classes, predicted in this order, each given the ones before it:
wait since the previous onset, key, sounding length, velocity.
"""

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY
from nexttake.daemon.pco_mamba.networks.ssm import NORM_EPSILON, ComplexMamba, State

TICK = 0.01  # seconds
WAITS = np.concatenate([np.arange(96), np.geomspace(96, 500, 32).round()]).astype(np.int64)  # ticks
LENGTHS = np.geomspace(3, 1200, 48)  # ticks
VELOCITIES = np.arange(2, 128, 4)
CLASSES = (len(WAITS), KEYS, len(LENGTHS), len(VELOCITIES))
WAIT, KEY, LENGTH, VELOCITY = range(4)
UNKNOWN_LENGTH = len(LENGTHS)  # input only: the note is still sounding
OPENING_WAIT = 300  # ticks before a piece's first note
STYLES = ("classical", "pop", "any")


def nearest(table: Floats | Ints, value: Floats | Ints) -> Ints:
    return np.searchsorted((table[1:] + table[:-1]) / 2, value)


def encode(wait: Ints, pitch: Ints, length: Floats, velocity: Ints) -> Ints:
    """Ticks and MIDI numbers -> classes, on a new last axis."""
    return np.stack([nearest(WAITS, wait), pitch - LOWEST_KEY, nearest(LENGTHS, length), velocity // 4], -1)


class Head(nn.Module):
    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.up = nn.Linear(dim, 2 * dim)
        self.down = nn.Linear(dim, dim)
        self.out = nn.Linear(dim, classes)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.up(x).chunk(2, -1)
        scores: Tensor = self.out(x + self.down(value * F.silu(gate)))
        return scores


class Composer(nn.Module):
    def __init__(self, dim: int = 256, depth: int = 6) -> None:
        super().__init__()
        self.embed: Any = nn.ModuleList(nn.Embedding(n + 1, dim) for n in CLASSES)
        self.style = nn.Embedding(len(STYLES), dim)
        self.layers: Any = nn.ModuleList(ComplexMamba(dim, dim // 32, 64, 32, 64) for _ in range(depth))
        self.known: Any = nn.ModuleList(nn.Embedding(n, dim) for n in CLASSES[:-1])
        self.norm = nn.RMSNorm(dim, eps=NORM_EPSILON)
        self.heads: Any = nn.ModuleList(Head(dim, n) for n in CLASSES)

    def initial_state(self, rows: int) -> list[State]:
        return [layer.initial_state(rows) for layer in self.layers]

    def forward(self, notes: Tensor, style: Tensor, states: list[State]) -> tuple[Tensor, list[State]]:
        """notes: b t 4, style: b t. Returns the context from which each next note is predicted."""
        x = sum((table(notes[..., i]) for i, table in enumerate(self.embed)), self.style(style))
        carried = []
        for layer, state in zip(self.layers, states, strict=True):
            x, state = layer.carry(x, state)
            carried.append(state)
        return self.norm(x), carried

    def logits(self, context: Tensor, known: Tensor) -> Tensor:
        """Scores for the next note's field number `known.shape[-1]`, given its earlier fields."""
        field = known.shape[-1]
        scores: Tensor = self.heads[field](sum((self.known[i](known[..., i]) for i in range(field)), context))
        return scores.float()
