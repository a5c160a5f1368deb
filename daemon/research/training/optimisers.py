"""Muon for the hidden matrices, and AdamW for the rest."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from nexttake.daemon.polyphonia.layers import fastest_dtype


class _WithoutBfloat16(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (Tensor.clone if func is Tensor.bfloat16 else func)(*args, **(kwargs or {}))


def has_half_precision() -> bool:
    return fastest_dtype(torch.get_default_device()) != torch.float32


def optimisers(network: nn.Module, decay: float) -> list[torch.optim.Optimizer]:
    hidden = {m.weight for m in network.modules() if isinstance(m, nn.Linear) and min(m.weight.shape) >= 64}
    matrices, rest = ([p for p in network.parameters() if (p in hidden) == wanted] for wanted in (True, False))
    return [
        torch.optim.Muon(matrices, weight_decay=decay, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, betas=(0.9, 0.98), weight_decay=0, fused=True),
    ]


def descend(optimiser: torch.optim.Optimizer) -> None:
    """Muon always asks for bfloat16, which a CPU without it multiplies twenty times slower than float32."""
    with nullcontext() if has_half_precision() else _WithoutBfloat16():
        optimiser.step()
