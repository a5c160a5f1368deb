"""Linear and convolution layers for inference. On x86 they go straight to oneDNN, with weights packed once.

torch's default for a float32 product is MKL, which runs at half this speed on AMD processors.
"""

import platform

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _one_dnn(weight: Tensor) -> bool:
    return (
        weight.is_cpu and platform.machine() in ("x86_64", "AMD64") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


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
