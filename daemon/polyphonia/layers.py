"""The UNet's layers, each in the quickest form that its device has.

On x86, products go straight to oneDNN with weights packed once: torch's default for float32 is MKL, which runs at half
that speed on AMD processors. On CUDA, the work between the products goes to the kernels in `fused`.
"""

import platform
from collections.abc import Callable
from importlib import import_module
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nexttake.daemon.kernels.compilers import has_triton


def _one_dnn(weight: Tensor) -> bool:
    return (
        weight.is_cpu and platform.machine() in ("x86_64", "AMD64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


class Fused(Protocol):
    """The module `fused`, which can be imported only where Triton is."""

    attend: Callable[[Tensor, Tensor | None], Tensor]
    geglu: Callable[[Tensor], Tensor]
    group_norm: Callable[[Tensor, Tensor | None, nn.GroupNorm, bool], Tensor]
    layer_norm: Callable[[Tensor, Tensor | None, nn.LayerNorm], Tensor]


def fused_kernels(weight: Tensor) -> Fused | None:
    is_served = weight.dtype == torch.half and has_triton(weight.device)
    return import_module("nexttake.daemon.polyphonia.fused") if is_served else None


def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cpu":
        return torch.float16
    native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if native else torch.float32


class Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        weight = weight.flatten(1).contiguous()  # a 1 x 1 convolution is one too
        self.packed, self.bias = _one_dnn(weight), None if bias is None else bias.clone()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 512) if self.packed else weight

    def forward(self, x: Tensor, gelu: bool = False) -> Tensor:
        if not self.packed:
            y = F.linear(x, self.weight, self.bias)
            return F.gelu(y) if gelu else y
        activation, variant = ("gelu", "none") if gelu else ("none", "")
        out: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, activation, [], variant)
        return out


class Conv(nn.Module):
    """A square convolution, for images turned on their side."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        weight = layer.weight.mT.contiguous(memory_format=torch.channels_last)
        self.packed, self.bias = _one_dnn(weight), None if layer.bias is None else layer.bias.clone()
        self.padding, self.stride = list(map(int, layer.padding)), list(layer.stride)
        if self.packed:
            typical = [2, layer.in_channels, 8, 64]
            weight = torch.ops.mkldnn._reorder_convolution_weight(weight, self.padding, self.stride, [1, 1], 1, typical)
        self.weight = weight

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        if not self.packed:
            return F.conv2d(x, self.weight, self.bias, self.stride, self.padding)
        geometry = self.padding, self.stride, [1, 1], 1
        y: Tensor = torch.ops.mkldnn._convolution_pointwise(x, self.weight, self.bias, *geometry, "none", [], "")
        return y


class Geglu(nn.Module):
    """One half of a linear layer's output, times the GELU of the other."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.fused = fused_kernels(layer.weight)
        parts = 1 if self.fused else 2
        self.parts = nn.ModuleList(map(Linear, layer.weight.chunk(parts), layer.bias.chunk(parts)))

    def forward(self, x: Tensor) -> Tensor:
        value = self.parts[0](x)
        y: Tensor = self.fused.geglu(value) if self.fused else value.mul_(self.parts[1](x, gelu=True))
        return y


class GroupNorm(nn.Module):
    def __init__(self, layer: nn.GroupNorm, silu: bool) -> None:
        super().__init__()
        self.layer, self.silu, self.fused = layer, silu, fused_kernels(layer.weight)

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        """Of x plus a `shift` for each channel, if there is one. x is then used up."""
        if self.fused:
            return self.fused.group_norm(x, shift, self.layer, self.silu)
        y: Tensor = self.layer(x if shift is None else x.add_(shift[..., None, None]))
        return F.silu(y, inplace=True) if self.silu else y


class LayerNorm(nn.Module):
    def __init__(self, layer: nn.LayerNorm) -> None:
        super().__init__()
        self.layer, self.fused = layer, fused_kernels(layer.weight)

    def forward(self, x: Tensor, more: Tensor | None = None) -> Tensor:
        """First adds `more` to x, in place."""
        if self.fused:
            return self.fused.layer_norm(x, more, self.layer)
        y: Tensor = self.layer(x if more is None else x.add_(more))
        return y
