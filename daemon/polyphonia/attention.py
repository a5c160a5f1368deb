"""Acoustic-informed attention calibration (Polyphonia, Eq. 10-14).

The paper stores the source's self-attention logits, 14 GB of them. Here the layer's input is kept instead, and they are
worked out again inside the attention.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nexttake.daemon.polyphonia.attend import attend
from nexttake.daemon.polyphonia.layers import Linear, fused_kernels


class Conditioning(NamedTuple):
    """One row for inversion; for an edit, the negative prompt's and the target's."""

    loa: Tensor  # row, 8, width: GPT-2's "language of audio"
    text: Tensor  # row, token, width: T5
    text_mask: Tensor  # row, token: 1 to attend


class Guide(NamedTuple):
    """The acoustic prior at each attention grid, by the grid's number of queries."""

    gates: dict[int, Tensor]  # query, 1
    biases: dict[int, Tensor]  # query, token: Eq. 13's B


class Folded(NamedTuple):
    """A prompt's keys and values, multiplied once into a layer's query and output matrices."""

    keys: Tensor  # row, dim, (token head)
    values: Tensor  # row, (token head), dim
    padding: Tensor  # row, 1, token, 1


Context = dict[nn.Module, Folded]


@dataclass
class Pass:
    """What the attention layers need for one run of the UNet."""

    context: Context
    blocks: frozenset[str] = frozenset()  # the calibrated ones: down, mid, up
    record: list[Tensor] | None = None  # inversion adds what each interpolated layer saw
    source: Iterator[Tensor] | None = None  # and an edit takes it back, in the same order
    guide: Guide | None = None
    strength: Tensor | float = 0.0


class SelfAttention(nn.Module):
    def __init__(self, layer: Any, block: str) -> None:
        super().__init__()
        self.block, self.heads = block, int(layer.heads)
        self.project = Linear(torch.cat([layer.to_q.weight * layer.scale, layer.to_k.weight, layer.to_v.weight]))
        self.out = Linear(layer.to_out[0].weight, layer.to_out[0].bias)
        self.attend = getattr(fused_kernels(layer.to_q.weight), "attend", attend)

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        rows, length, _ = x.shape
        calibrated, gate = self.block in run.blocks, None
        if calibrated and run.record is not None:
            run.record.append(x)
        if calibrated and run.source and run.guide:
            x, gate = torch.cat([x, next(run.source)]), run.guide.gates[length]
        mixed = self.attend(self.project(x).view(len(x), length, 3, self.heads, -1), gate)
        y: Tensor = self.out(mixed.reshape(rows, length, -1))
        return y


class CrossAttention(nn.Module):
    """To the language of audio, which is interpolated, or to the text, which is modulated."""

    def __init__(self, layer: Any, block: str, to_text: bool) -> None:
        super().__init__()
        self.layer, self.block, self.to_text = layer, block, to_text

    def fold(self, conditioning: Conditioning) -> Folded:
        layer, heads = self.layer, self.layer.heads
        context = conditioning.text if self.to_text else conditioning.loa
        mask = conditioning.text_mask if self.to_text else torch.ones_like(context[..., 0])
        query, out = layer.to_q.weight, layer.to_out[0].weight
        k, v = (torch.unflatten(context @ part.weight.float().T, -1, (heads, -1)) for part in (layer.to_k, layer.to_v))
        keys = torch.einsum("rthw,hwd->rdth", k, query.float().unflatten(0, (heads, -1))) * layer.scale
        values = torch.einsum("rthw,dhw->rthd", v, out.float().unflatten(1, (heads, -1)))
        values = values + layer.to_out[0].bias / heads  # each head's weights sum to 1
        padding = torch.where(mask > 0, 0, -torch.inf)[:, None, :, None]
        return Folded(*(part.to(query.dtype) for part in (keys.flatten(2), values.flatten(1, 2), padding)))

    def forward(self, x: Tensor, run: Pass) -> Tensor:
        """x has the same number of takes for each row of the conditioning, row after row."""
        (keys, values, padding), length = run.context[self], x.shape[1]
        logits = x.view(len(keys), -1, x.shape[2]) @ keys
        logits = logits.view(len(keys), -1, length, padding.shape[2], self.layer.heads)
        if self.block in run.blocks:
            if self.to_text and run.guide:
                logits = logits + run.strength * run.guide.biases[length][..., None]
            elif run.source and run.guide:
                logits = torch.lerp(next(run.source), logits, run.guide.gates[length][..., None])
            elif run.record is not None and not self.to_text:
                run.record.append(logits)
        weights = (logits + padding[:, None] if self.to_text else logits).softmax(-2)
        return (weights.view(len(keys), -1, keys.shape[2]) @ values).view(x.shape)
