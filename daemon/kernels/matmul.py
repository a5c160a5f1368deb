"""Matrix products in which each output is one chain of multiply-adds, in order, whatever is computed beside it."""

from typing import Any

import numba
import torch
import torch.nn.functional as F
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor, nn

from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.kernels import lanes
from nexttake.daemon.kernels.lanes import WIDTH, kernel

FEATURES = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
# As many rows, or for one row as many panels, as keep the multipliers busy with their sums in registers.
# A vector fills 4 of AVX2's 16, so a third row would spill.
TILE, BREADTH = (8, 4) if "+avx512f" in FEATURES else (2, 2)
HAS_HALF = "+f16c" in FEATURES or binding.get_process_triple().startswith(("aarch64", "arm64"))
SMALL = "i2" if HAS_HALF else "f4"  # numba has no float16, so those go as their bits
GROUP = 48  # rows that one thread takes at a time


def widened(matrix: Tensor) -> Tensor:
    """With zero columns up to a whole number of vectors."""
    return F.pad(matrix, (0, -matrix.shape[-1] % WIDTH))


def aligned(tensor: Tensor) -> Floats:
    """A contiguous copy on a cache line, which torch's allocator gives and numpy's does not."""
    return torch.empty(tensor.shape).copy_(tensor).numpy()


def panels(weight: Tensor, small: bool = False) -> Floats:
    """A linear layer's outputs x inputs -> panel, input, WIDTH: the order in which `multiply` reads it.

    `small` ones are of the type SMALL, for products of so few rows that their time goes to fetching the weights.
    """
    ordered = torch.unflatten(widened(weight.T), 1, (-1, WIDTH)).transpose(0, 1)
    return ordered.half().contiguous().view(torch.int16).numpy() if small and HAS_HALF else aligned(ordered)


def _read_weights(builder: Any, pointer: Any, kind: Any) -> Any:
    if kind == types.float32:
        return lanes.read_vector(builder, pointer)
    halves = builder.bitcast(pointer, ir.VectorType(ir.HalfType(), WIDTH).as_pointer())
    return builder.fpext(builder.load(halves, align=2), lanes.VECTOR)


def _tile(height: int, breadth: int) -> Any:
    """Of so many rows and panels."""

    def typed(typing: Any, x: Any, weights: Any, out: Any, row: Any, panel: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def at(operand: int, *index: Any) -> Any:
                return lanes.address(context, builder, signature.args[operand], values[operand], list(index))

            (top, left), whole = values[3:], values[3].type
            rows = [builder.add(top, whole(i)) for i in range(height)]
            columns = [builder.add(left, whole(i)) for i in range(breadth)]
            sums = [[cgutils.alloca_once(builder, lanes.VECTOR, zfill=True) for _ in rows] for _ in columns]
            depth = builder.extract_value(context.make_array(weights)(context, builder, values[1]).shape, 1)
            with cgutils.for_range(builder, depth) as loop:
                for panel, cells in zip(columns, sums, strict=True):
                    weight = _read_weights(builder, at(1, panel, loop.index, whole(0)), weights.dtype)
                    for row, cell in zip(rows, cells, strict=True):
                        value = lanes.broadcast(builder, builder.load(at(0, row, loop.index)))
                        builder.store(lanes.call_llvm(builder, "fmuladd", value, weight, builder.load(cell)), cell)
            for panel, cells in zip(columns, sums, strict=True):
                for row, cell in zip(rows, cells, strict=True):
                    lanes.write_vector(builder, builder.load(cell), at(2, row, builder.mul(panel, whole(WIDTH))))

        return types.void(x, weights, out, types.intp, types.intp), lower

    return intrinsic(typed)


_tall, _broad, _single = _tile(TILE, 1), _tile(1, BREADTH), _tile(1, 1)


@kernel()
def multiply(x: Floats, weights: Floats) -> Floats:
    """x @ weight.T, for `weights` from `panels`."""
    out = lanes.scratch(len(x), len(weights) * WIDTH)
    tiled, grouped = len(x) - len(x) % TILE, len(weights) - len(weights) % BREADTH
    for panel in range(len(weights)):
        for row in range(0, tiled, TILE):
            _tall(x, weights, out, row, panel)
        for row in range(tiled, len(x)):
            if panel >= grouped:
                _single(x, weights, out, row, panel)
            elif not panel % BREADTH:
                _broad(x, weights, out, row, panel)
    return out


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, :, ::1], f4[:, ::1])", parallel=True)
def _linear(out: Floats, x: Floats, weights: Floats, bias: Floats) -> None:
    for group in numba.prange((len(x) + GROUP - 1) // GROUP):
        first = group * GROUP
        product = multiply(x[first : first + GROUP], weights)
        for t in range(len(product)):
            for i in range(0, out.shape[1], WIDTH):
                lanes.store(out, first + t, i, lanes.load(product, t, i) + lanes.load(bias, 0, i))


class FusedLinear(nn.Module):
    """Stands in for a trained `nn.Linear`. On AMD processors, torch's own runs at half this speed."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weights, self.bias, self.size = (
            panels(layer.weight),
            aligned(widened(layer.bias[None])),
            layer.out_features,
        )

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1]).contiguous()
        out = torch.empty(len(rows), self.bias.shape[1])
        _linear(out.numpy(), rows.numpy(), self.weights, self.bias)
        return out.view(*x.shape[:-1], -1)[..., : self.size]
