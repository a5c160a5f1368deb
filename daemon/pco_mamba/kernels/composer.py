"""The composer's step without torch, whose overhead would outweigh one note's arithmetic."""

import numpy as np
import torch

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.kernels.lanes import WIDTH, kernel, load, scratch, silu, store
from nexttake.daemon.kernels.matmul import multiply, panels
from nexttake.daemon.pco_mamba.kernels.mixer import mix, normalise, packed
from nexttake.daemon.pco_mamba.networks.composer import Composer, Head

Memory = list[tuple[Floats, Floats]]  # each layer's convolution and SSM state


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


def _packed_head(head: Head) -> tuple[Floats, ...]:
    biases = torch.cat([head.up.bias, head.down.bias]).view(3, -1).numpy()
    return panels(head.up.weight), panels(head.down.weight), panels(head.out.weight), biases


class FusedComposer:
    def __init__(self, model: Composer) -> None:
        self._embed = [table.weight.numpy() for table in model.embed]
        self._known = [table.weight.numpy() for table in model.known]
        self._style, self._gain = model.style.weight.numpy(), model.norm.weight.numpy()
        self._layers = [packed(layer) for layer in model.layers]
        self._heads = [(_packed_head(head), head.out.bias.numpy()) for head in model.heads]
        self.blank: Memory = [(state.conv[0].numpy(), state.hidden[0].numpy()) for state in model.initial_state(1)]

    def read(self, notes: Ints, style: int, memory: Memory) -> Floats:
        """notes x 4 classes -> the context after each. Advances `memory` in place: pass a `copied` one."""
        x = self._style[style]
        for field, table in enumerate(self._embed):
            x = x + table[notes[:, field]]
        for weights, (conv, hidden) in zip(self._layers, memory, strict=True):
            mix(x, x, x, weights, 0, conv, hidden)
        return _normed(x, self._gain)

    def logits(self, context: Floats, known: list[int]) -> Floats:
        """Scores for the next note's field number `len(known)`, given its earlier fields."""
        for table, value in zip(self._known, known, strict=False):
            context = context + table[value]
        weights, bias = self._heads[len(known)]
        return np.asarray(_head(context, *weights)[: len(bias)] + bias, np.float64)


def copied(memory: Memory) -> Memory:
    return [(conv.copy(), torch.from_numpy(hidden).clone().numpy()) for conv, hidden in memory]  # aligned by torch
