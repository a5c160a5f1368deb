"""AudioLDM 2's UNet, rebuilt for inference from diffusers' own module.

A prompt's keys and values are computed once, and the guidance rows share all the work before the first cross-attention.
Images stay channels-last and lie on their side, with time as their width: convolution kernels work along the width,
and the deepest grid has only two bands.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nexttake.daemon.kernels.graphs import Graphs
from nexttake.daemon.polyphonia.attention import Conditioning, Context, CrossAttention, Guide, Pass, SelfAttention
from nexttake.daemon.polyphonia.layers import Conv, Geglu, GroupNorm, LayerNorm, Linear


def _rows(x: Tensor, count: int) -> Tensor:
    return x if len(x) == count else torch.cat([x] * (count // len(x)))


class Resnet(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.norm1, self.norm2 = GroupNorm(layer.norm1, silu=True), GroupNorm(layer.norm2, silu=True)
        self.conv1, self.conv2 = Conv(layer.conv1), Conv(layer.conv2)
        self.time = Linear(layer.time_emb_proj.weight, layer.time_emb_proj.bias)
        self.shortcut = Conv(layer.conv_shortcut) if layer.conv_shortcut else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        y: Tensor = self.conv2(self.norm2(self.conv1(self.norm1(x)), self.time(time)))
        return torch.add(y, self.shortcut(x), out=y)


class Transformer(nn.Module):
    """They come in threes: attending to themselves, to the language of audio, and to the text."""

    def __init__(self, layer: Any, block: str, index: int) -> None:
        super().__init__()
        (inner,) = layer.transformer_blocks
        self.norm, self.up = GroupNorm(layer.norm, silu=False), Geglu(inner.ff.net[0].proj)
        self.norm1, self.norm2, self.norm3 = map(LayerNorm, (inner.norm1, inner.norm2, inner.norm3))
        self.enter, self.leave, self.down = (
            Linear(part.weight, part.bias) for part in (layer.proj_in, layer.proj_out, inner.ff.net[2])
        )
        self.first = SelfAttention(inner.attn1, block)
        self.second = CrossAttention(inner.attn2, block, index == 2) if index else SelfAttention(inner.attn2, block)

    def forward(self, x: Tensor, run: Pass, rows: int) -> Tensor:
        y: Tensor = self.enter(self.norm(x).permute(0, 2, 3, 1).flatten(1, 2))
        normed = self.norm2(y, self.first(self.norm1(y), run))
        if isinstance(self.second, CrossAttention):
            x, y, normed = _rows(x, rows), _rows(y, rows), _rows(normed, rows)
        y += self.down(self.up(self.norm3(y, self.second(normed, run))))
        y = self.leave(y).view(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2)
        return torch.add(y, x, out=y)


class Stage(nn.Module):
    """One resnet of a block, and the transformers after it."""

    def __init__(self, block: Any, name: str, index: int) -> None:
        super().__init__()
        self.resnet = Resnet(block.resnets[index])
        layers = getattr(block, "attentions", [])[3 * index : 3 * index + 3]
        self.transformers = nn.ModuleList(Transformer(layer, name, i) for i, layer in enumerate(layers))

    def forward(self, x: Tensor, time: Tensor, run: Pass, rows: int) -> Tensor:
        y: Tensor = self.resnet(x, time)
        for transformer in self.transformers:
            y = transformer(y, run, rows)
        return y


class Block(nn.Module):
    def __init__(self, block: Any, name: str) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(block, name, i) for i in range(len(block.resnets)))
        samplers = getattr(block, f"{name}samplers", None)
        self.resample = Conv(samplers[0].conv) if samplers else None


class UNet(nn.Module):
    def __init__(self, unet: Any) -> None:
        super().__init__()
        self.dtype, self.device, self.graphs = unet.dtype, unet.device, Graphs(unet.device)
        self.time_proj, self.time_embedding = unet.time_proj, unet.time_embedding
        self.norm = GroupNorm(unet.conv_norm_out, silu=True)
        self.enter, self.leave = Conv(unet.conv_in), Conv(unet.conv_out)
        self.down: Any = nn.ModuleList(Block(block, "down") for block in unet.down_blocks)
        self.mid = Block(unet.mid_block, "mid")
        self.up: Any = nn.ModuleList(Block(block, "up") for block in unet.up_blocks)
        for kept in self.parameters():  # or these few would keep the whole checkpoint mapped
            kept.data = kept.data.clone()

    def context(self, conditioning: Conditioning) -> Context:
        placed = Conditioning(*(part.to(self.device) for part in conditioning))
        return {layer: layer.fold(placed) for layer in self.modules() if isinstance(layer, CrossAttention)}

    def arranged(self, guide: Guide, bands: int) -> Guide:
        """From time-major grids to the order of the queries here, for latents with so many bands."""

        def band_major(grids: dict[int, Tensor]) -> dict[int, Tensor]:
            return {
                size: grid.view(-1, bands >> level, grid.shape[1])
                .transpose(0, 1)
                .flatten(0, 1)
                .to(self.device, self.dtype)
                for level, (size, grid) in enumerate(sorted(grids.items(), reverse=True), 1)
            }

        return Guide(*map(band_major, guide))

    def forward(self, z: Tensor, timestep: Tensor, run: Pass, record_only: bool = False) -> Tensor:
        """The predicted noise: all the takes in `z` for each row of the conditioning.

        With `record_only`, the run may stop after the last calibrated block, and its result means nothing.
        """
        rows = len(z) * len(next(iter(run.context.values())).keys)
        time = F.silu(self.time_embedding(self.time_proj(timestep).to(self.dtype)))
        x: Tensor = self.enter(z.mT.to(self.dtype))
        skips = [x]
        for block in self.down:
            for stage in block.stages:
                skips.append(x := stage(x, time, run, rows))
            if block.resample:
                skips.append(x := block.resample(x))
        if record_only and run.blocks == {"down"}:
            return x
        for stage in self.mid.stages:
            x = stage(x, time, run, rows)
        for block in self.up:
            for stage in block.stages:
                x = stage(torch.cat([x, _rows(skips.pop(), rows)], 1), time, run, rows)
            if block.resample:
                x = block.resample(F.interpolate(x, skips[-1].shape[2:]))
        noise: Tensor = self.leave(self.norm(x))
        return noise.mT.float()
