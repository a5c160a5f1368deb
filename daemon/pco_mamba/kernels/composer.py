"""The composer's step without torch, whose overhead would outweigh one note's arithmetic."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.kernels import lanes
from nexttake.daemon.kernels.compilers import CPU, has_triton
from nexttake.daemon.kernels.lanes import WIDTH, kernel, load, scratch, silu, store
from nexttake.daemon.kernels.matmul import SMALL, aligned, multiply, panels, widened
from nexttake.daemon.pco_mamba.kernels.mixer import normalise
from nexttake.daemon.pco_mamba.kernels.trunk import Layers, Trunk
from nexttake.daemon.pco_mamba.motifs import Motifs, follow
from nexttake.daemon.pco_mamba.networks.composer import GAIN, LOUDEST_VOTE, REACH, Composer, Head, Recall

HEAD = f"Tuple(({3 * f'{SMALL}[:, :, ::1], '} f4[:, ::1], f4[::1]))"
RECALL = f"Tuple(({3 * 'f4[:, :, ::1], '} f4[:, ::1], f4[:, ::1]))"


class Memory(NamedTuple):
    layers: Layers
    motifs: Motifs


class Cue(NamedTuple):
    """The network's `Context`."""

    state: Floats
    offers: Ints
    traits: Floats

    def at(self, note: int) -> "Cue":
        return Cue(self.state[note].copy(), self.offers[note].copy(), self.traits[note].copy())


@kernel()
def _add_classes(x: Floats, tables: Floats, classes: Ints) -> None:
    for field, value in enumerate(classes):
        for i in range(len(x)):
            x[i] += tables[field, value, i]


@kernel("f4[:, ::1](i8[:, :], i8[::1], f4[:, ::1], f4[:, :, ::1])")
def _embedded(notes: Ints, styles: Ints, of_style: Floats, tables: Floats) -> Floats:
    x = of_style[styles]
    for row, note in enumerate(notes):
        _add_classes(x[row], tables, note)
    return x


@kernel("f4[:, ::1](f4[:, ::1], f4[::1])")
def _normed(x: Floats, gain: Floats) -> Floats:
    normalise(x, x)
    for row in x:
        for i in range(len(gain)):
            row[i] *= gain[i]
    return x


@kernel()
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


@kernel()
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


@kernel(f"f8[::1](f4[::1], i8[:, ::1], f4[:, ::1], i8[::1], f4[:, :, ::1], {HEAD}, {RECALL})")
def _logits(state: Floats, offers: Ints, traits: Floats, known: Ints, tables: Floats, head: Any, recall: Any) -> Floats:
    state = state.copy()
    _add_classes(state, tables, known)
    up, down, out, biases, bias = head
    logits = _recall(state, offers, traits, known, *recall)
    for i, score in enumerate(_head(state, up, down, out, biases)[: len(bias)]):
        logits[i] += score + bias[i]
    return logits


def _tables(embeddings: nn.ModuleList) -> Floats:
    """field, class, dim"""
    return aligned(pad_sequence(list(embeddings.parameters()), batch_first=True))


def _packed_recall(recall: Recall) -> tuple[Floats, ...]:
    biases = F.pad(recall.votes.bias, (0, len(recall.traits.bias) - 2))
    vectors = torch.stack([recall.traits.bias, *GAIN * recall.votes.weight, GAIN * biases])
    tables = widened(GAIN * recall.agreement), widened(vectors), recall.around.exp()
    return panels(recall.state.weight), panels(recall.traits.weight), *map(aligned, tables)


def _packed_head(head: Head) -> tuple[Floats, ...]:
    biases = torch.cat([head.up.bias, head.down.bias]).view(3, -1).numpy()
    return *(panels(part.weight, small=True) for part in (head.up, head.down, head.out)), biases, head.out.bias.numpy()


def _trunk_on(device: torch.device, model: Composer) -> Trunk:
    if not has_triton(device):
        return Trunk(model.layers)
    from nexttake.daemon.pco_mamba.kernels.cuda_trunk import CudaTrunk

    return CudaTrunk(model.layers, device)


def _copied(motifs: Motifs) -> Motifs:
    return Motifs(*(part.copy() for part in motifs))


class FusedComposer:
    def __init__(self, model: Composer, device: torch.device = CPU) -> None:
        """The heads stay on the CPU, where the notes are drawn."""
        self._embed = _tables(model.embed)
        self._known = _tables(model.known)
        self._style, self.gain = model.style.weight.numpy(), model.norm.weight.numpy()
        self.trunk = _trunk_on(device, model)
        self._heads = [_packed_head(head) for head in model.heads]
        self._recall = [_packed_recall(recall) for recall in model.recall]
        self.blank = Memory(self.trunk.blank, Motifs.holding(np.zeros((0, 4), np.int64)))

    def read(self, notes: Ints, style: int, memory: Memory) -> tuple[Cue, Memory]:
        """notes x 4 classes -> the cue after each, and the memory after them all."""
        x, motifs = self.embedded(notes, np.full(len(notes), style)), _copied(memory.motifs)
        layers = self.trunk.read(x, memory.layers)
        return Cue(_normed(x, self.gain), *follow(*motifs, notes)), Memory(layers, motifs)

    def embedded(self, notes: Ints, styles: Ints) -> Floats:
        return _embedded(notes, styles, self._style, self._embed)

    def logits(self, cue: Cue, known: list[int]) -> Floats:
        """Scores for the next note's field number `len(known)`, given its earlier fields."""
        return _logits(*cue, np.array(known, np.int64), self._known, self._heads[len(known)], self._recall[len(known)])


class Ensemble:
    """Copies of several of one composer's memories, which read their notes together."""

    def __init__(self, model: FusedComposer, memories: list[Memory], styles: Ints) -> None:
        self._model, self._styles = model, styles
        self._batch = model.trunk.batch([memory.layers for memory in memories])
        self.motifs = [_copied(memory.motifs) for memory in memories]

    def read(self, rows: Ints, notes: Ints) -> Iterator[Cue]:
        """One note for each of these rows."""
        self._batch.step(x := self._model.embedded(notes, self._styles[rows]), rows)
        for state, row, note in zip(_normed(x, self._model.gain), rows, notes, strict=True):
            offers, traits = follow(*self.motifs[int(row)], note[None])
            yield Cue(state, offers[0], traits[0])

    def memories(self) -> list[Memory]:
        return list(map(Memory, self._batch.states(), self.motifs))
