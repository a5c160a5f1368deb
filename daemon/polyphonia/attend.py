"""softmax(q k) v, without ever holding a whole attention map."""

import numba
import torch
import torch.nn.functional as F
from torch import Tensor

from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.kernels import lanes
from nexttake.daemon.kernels.lanes import WIDTH, kernel, load, store
from nexttake.daemon.kernels.matmul import multiply

QUERIES = 32  # whose logits stay in cache


@kernel()
def _exponentiate(logits: Floats, row: int) -> float:
    """In place, less the row's maximum. Returns the sum."""
    highest, sums = load(logits, row, 0), lanes.splat(0.0)
    for i in range(WIDTH, logits.shape[1], WIDTH):
        highest = lanes.at_least(highest, load(logits, row, i))
    peak = lanes.greatest(highest)
    for i in range(0, logits.shape[1], WIDTH):
        odds = lanes.exp(load(logits, row, i) - peak)
        store(logits, row, i, odds)
        sums = sums + odds
    return lanes.total(sums)


@kernel("void(f4[:, :, ::1], f4[:, :, ::1], f4[:, :, :, ::1], f4[:, :, :, ::1])", parallel=True)
def _attend(out: Floats, queries: Floats, keys: Floats, values: Floats) -> None:
    for head in numba.prange(len(out)):
        for first in range(0, out.shape[1], QUERIES):
            odds = multiply(queries[head, first : first + QUERIES], keys[head])
            sums = [_exponentiate(odds, row) for row in range(len(odds))]
            mixed = multiply(odds, values[head])
            for row in range(len(mixed)):
                for i in range(0, mixed.shape[1], WIDTH):
                    store(out[head], first + row, i, load(mixed, row, i) / sums[row])


def _floats(x: Tensor) -> Floats:
    return torch.empty(x.shape).copy_(x).flatten(0, 1).numpy()


def attend(projected: Tensor, gate: Tensor | None) -> Tensor:
    """row, position, (q k v), head, width -> row, position, head, width. `q` is already scaled.

    With a `gate` g for each query, the last row is the source's, and the others' logits are g q.k + (1 - g) qs.ks.
    """
    q, k, v = projected.unbind(2)
    if gate is not None:  # that is [g q, (1 - g) qs].[k, ks], an ordinary attention of twice the width
        q = torch.cat([gate[..., None] * q[:-1], ((1 - gate[..., None]) * q[-1]).expand_as(q[:-1])], -1)
        k, v = torch.cat([k[:-1], k[-1].expand_as(k[:-1])], -1), v[:-1]
    (batch, length, heads, width), wide = v.shape, q.shape[-1]
    if not q.is_cpu or length % WIDTH:
        v = F.pad(v, (0, wide - width))  # the flash kernels need one width
        mixed = F.scaled_dot_product_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), scale=1.0)
        return mixed.transpose(1, 2)[..., :width]
    v = F.pad(v, (0, -width % WIDTH))
    out = torch.empty(batch, heads, length, v.shape[-1])
    keys = torch.unflatten(k, 1, (-1, WIDTH)).permute(0, 3, 1, 4, 2)
    values = torch.unflatten(v, 3, (-1, WIDTH)).permute(0, 2, 3, 1, 4)
    _attend(out.flatten(0, 1).numpy(), _floats(q.transpose(1, 2)), _floats(keys), _floats(values))
    return out.transpose(1, 2)[..., :width].to(q.dtype, memory_format=torch.contiguous_format)
