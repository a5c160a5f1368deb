"""The composer's step without torch, whose overhead would outweigh one note's arithmetic."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.kernels import lanes
from nexttake.daemon.kernels.lanes import WIDTH, kernel, load, scratch, silu, store
from nexttake.daemon.kernels.matmul import aligned, multiply, panels, widened
from nexttake.daemon.pco_mamba.kernels import trunk
from nexttake.daemon.pco_mamba.kernels.mixer import normalise
from nexttake.daemon.pco_mamba.motifs import Motifs, follow
from nexttake.daemon.pco_mamba.networks.composer import GAIN, LOUDEST_VOTE, REACH, Composer, Head, Recall

CPU = torch.device("cpu")


class Memory(NamedTuple):
    layers: trunk.Layers
    motifs: Motifs


class Cue(NamedTuple):
    """The network's `Context`."""

    state: Floats
    offers: Ints
    traits: Floats

    def at(self, note: int) -> "Cue":
        return Cue(self.state[note].copy(), self.offers[note].copy(), self.traits[note].copy())


@kernel("f4[:, ::1](f4[:, ::1], f4[::1])")
def _normed(x: Floats, gain: Floats) -> Floats:
    normalise(x, x)
    for row in x:
        for i in range(len(gain)):
            row[i] *= gain[i]
    return x


@kernel("f4[::1](f4[::1], f4[:, :, ::1], f4[:, :, ::1], f4[:, :, ::1], f4[:, ::1])")
def _head(context: Floats, up: Floats, down: Floats, out: Floats, biases: Floats) -> Floats:
    dim = len(context)
    x, y = context.reshape(1, dim), scratch(1, dim)
    raised = multiply(x, up)
    for i in range(0, dim, WIDTH):
        gate = silu(load(raised, 0, dim + i) + load(biases, 1, i))
        store(y, 0, i, (load(raised, 0, i) + load(biases, 0, i)) * gate)
    y = multiply(y, down)
    for i in range(0, dim, WIDTH):
        store(y, 0, i, load(x, 0, i) + load(y, 0, i) + load(biases, 2, i))
    scores: Floats = multiply(y, out)[0]
    return scores


@kernel(f"f8[::1](f4[::1], i8[:, ::1], f4[:, ::1], i8[::1], {3 * 'f4[:, :, ::1], '} f4[:, ::1], f4[:, ::1])")
def _recall(
    state: Floats,
    offers: Ints,
    traits: Floats,
    known: Ints,
    of_state: Floats,
    of_traits: Floats,
    agreement: Floats,
    vectors: Floats,
    around: Floats,
) -> Floats:
    """`vectors` has the hidden layer's bias, the two votes' weights, and their biases."""
    common, hidden = multiply(state.reshape(1, -1), of_state), multiply(traits, of_traits)
    boost = np.zeros(len(around))
    for slot in range(len(offers)):
        if not traits[slot, 0]:
            continue
        own, near = lanes.splat(0.0), lanes.splat(0.0)
        for i in range(0, hidden.shape[1], WIDTH):
            x = load(hidden, slot, i) + load(common, 0, i) + load(vectors, 0, i)
            for field in range(len(known)):
                apart = min(max(offers[slot, field] - known[field], -REACH), REACH) + REACH
                x = x + load(agreement[field], apart, i)
            x = silu(x)
            own, near = own + x * load(vectors, 1, i), near + x * load(vectors, 2, i)
        offered = offers[slot, len(known)]
        boost[offered] += np.exp(min(lanes.total(own) + vectors[3, 0], LOUDEST_VOTE))
        vote = np.exp(min(lanes.total(near) + vectors[3, 1], LOUDEST_VOTE))
        for i in range(around.shape[1]):
            boost[i] += vote * around[offered, i]
    return np.log1p(boost[:-1])


def _packed_recall(recall: Recall) -> tuple[Floats, ...]:
    biases = F.pad(recall.votes.bias, (0, len(recall.traits.bias) - 2))
    vectors = torch.stack([recall.traits.bias, *GAIN * recall.votes.weight, GAIN * biases])
    tables = widened(GAIN * recall.agreement), widened(vectors), recall.around.exp()
    return panels(recall.state.weight), panels(recall.traits.weight), *map(aligned, tables)


def _packed_head(head: Head) -> tuple[Floats, ...]:
    biases = torch.cat([head.up.bias, head.down.bias]).view(3, -1).numpy()
    return panels(head.up.weight), panels(head.down.weight), panels(head.out.weight), biases


class FusedComposer:
    def __init__(self, model: Composer, device: torch.device = CPU) -> None:
        """The heads stay on the CPU, where the notes are drawn."""
        self._embed = [table.weight.numpy() for table in model.embed]
        self._known = [table.weight.numpy() for table in model.known]
        self._style, self._gain = model.style.weight.numpy(), model.norm.weight.numpy()
        self._trunk = (
            trunk.GraphedTrunk(model.layers, device) if device.type == "cuda" else trunk.FusedTrunk(model.layers)
        )
        self._heads = [(_packed_head(head), head.out.bias.numpy()) for head in model.heads]
        self._recall = [_packed_recall(recall) for recall in model.recall]
        self.blank = Memory(self._trunk.blank, Motifs.holding(np.zeros((0, 4), np.int64)))

    def read(self, notes: Ints, style: int, memory: Memory) -> Cue:
        """notes x 4 classes -> the cue after each. Advances `memory` in place: pass a `copied` one."""
        x = self._style[style]
        for field, table in enumerate(self._embed):
            x = x + table[notes[:, field]]
        self._trunk.read(x, memory.layers)
        return Cue(_normed(x, self._gain), *follow(*memory.motifs, notes))

    def logits(self, cue: Cue, known: list[int]) -> Floats:
        """Scores for the next note's field number `len(known)`, given its earlier fields."""
        state = cue.state
        for table, value in zip(self._known, known, strict=False):
            state = state + table[value]
        weights, bias = self._heads[len(known)]
        boost = _recall(state, cue.offers, cue.traits, np.array(known, np.int64), *self._recall[len(known)])
        return np.asarray(_head(state, *weights)[: len(bias)] + bias + boost)


def copied(memory: Memory) -> Memory:
    return Memory(trunk.copied(memory.layers), Motifs(*(part.copy() for part in memory.motifs)))
