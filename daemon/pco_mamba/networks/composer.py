"""The composer: a stack of complex Mamba layers that takes one step per note.

A note is four classes, predicted in this order, each given the ones before it:
wait since the previous onset, key, sounding length, velocity.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY
from nexttake.daemon.pco_mamba.motifs import TRAITS
from nexttake.daemon.pco_mamba.networks.ssm import NORM_EPSILON, ComplexMamba, State

TICK = 0.01  # seconds
WAITS = np.concatenate([np.arange(96), np.geomspace(96, 500, 32).round()]).astype(np.int64)  # ticks
LENGTHS = np.geomspace(3, 1200, 48)  # ticks
VELOCITIES = np.arange(2, 128, 4)
CLASSES = (len(WAITS), KEYS, len(LENGTHS), len(VELOCITIES))
UNKNOWN_LENGTH = len(LENGTHS)  # input only: the note is still sounding
OPENING_WAIT = 300  # ticks before a piece's first note
STYLES = ("classical", "pop", "any")
REACH, LOUDEST_VOTE = 12, 20.0  # classes between an offer and the note that still count; nats
GAIN = 4  # on the votes and agreements, so that they learn as fast as the rest


class Context(NamedTuple):
    """What the next note is predicted from."""

    state: Tensor  # ... dim
    offers: Tensor  # ... offer 4, from the memory for motifs
    traits: Tensor  # ... offer trait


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


class Recall(nn.Module):
    """Each offer votes for its own class of a field, and for those around it."""

    def __init__(self, dim: int, field: int, hidden: int = 48) -> None:
        super().__init__()
        self.traits, self.state = nn.Linear(TRAITS, hidden), nn.Linear(dim, hidden, bias=False)
        self.agreement = nn.Parameter(torch.zeros(3, 2 * REACH + 1, hidden))  # with each field that is known already
        self.votes = nn.Linear(hidden, 2)
        self.votes.bias.data.fill_(-0.7)
        self.state.weight.data *= 0.1
        classes = torch.arange(CLASSES[field] + 1.0)[:, None]  # and the unknown length
        self.around = nn.Parameter(-((classes - classes[:-1].T).abs() / (1.5 + 0.06 * classes)).clamp(max=9))

    def forward(self, state: Tensor, context: Context, known: Tensor) -> Tensor:
        field = known.shape[-1]
        hidden = self.traits(context.traits) + self.state(state)[..., None, :]
        for i in range(field):
            apart = (context.offers[..., i] - known[..., i, None]).clamp(-REACH, REACH) + REACH
            hidden = hidden + GAIN * F.embedding(apart, self.agreement[i])
        votes = (GAIN * self.votes(F.silu(hidden)).float()).clamp(max=LOUDEST_VOTE).exp() * context.traits[..., :1]
        empty = votes.new_zeros(*votes.shape[:-2], len(self.around))
        own, around = (empty.scatter_add(-1, context.offers[..., field], part) for part in votes.unbind(-1))
        boost: Tensor = (own[..., :-1] + (around @ self.around.exp()).float()).log1p()
        return boost


class Composer(nn.Module):
    def __init__(self, dim: int = 256, depth: int = 6) -> None:
        super().__init__()
        self.embed: Any = nn.ModuleList(nn.Embedding(n + 1, dim) for n in CLASSES)
        self.style = nn.Embedding(len(STYLES), dim)
        self.layers: Any = nn.ModuleList(ComplexMamba(dim, dim // 32, 64, 32, 64) for _ in range(depth))
        self.known: Any = nn.ModuleList(nn.Embedding(n, dim) for n in CLASSES[:-1])
        self.norm = nn.RMSNorm(dim, eps=NORM_EPSILON)
        self.heads: Any = nn.ModuleList(Head(dim, n) for n in CLASSES)
        self.recall: Any = nn.ModuleList(Recall(dim, field) for field in range(len(CLASSES)))

    def initial_state(self, rows: int) -> list[State]:
        return [layer.initial_state(rows) for layer in self.layers]

    def forward(self, notes: Tensor, style: Tensor, states: list[State]) -> tuple[Tensor, list[State]]:
        """notes: b t 4, style: b t. Returns the state from which each next note is predicted."""
        x = sum((table(notes[..., i]) for i, table in enumerate(self.embed)), self.style(style))
        carried = []
        for layer, state in zip(self.layers, states, strict=True):
            x, state = layer.carry(x, state)
            carried.append(state)
        return self.norm(x), carried

    def logits(self, context: Context, known: Tensor) -> Tensor:
        """Scores for the next note's field number `known.shape[-1]`, given its earlier fields."""
        field = known.shape[-1]
        state = sum((self.known[i](known[..., i]) for i in range(field)), context.state)
        scores: Tensor = self.heads[field](state).float() + self.recall[field](state, context, known)
        return scores
