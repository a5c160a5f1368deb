"""Triton kernels for the work between the UNet's products.

Its tensors are so small that a step's time is mostly its number of kernels. Each of these replaces two to ten of
torch's. They compute in float32, and their plain forms are in `layers` and `attend`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn


@triton.jit(do_not_specialize=["places"])
def _group_norm(
    out: tl.tensor,
    x: tl.tensor,
    shift: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    places: int,
    epsilon: float,
    CHANNELS: tl.constexpr,
    GROUP: tl.constexpr,
    WIDE: tl.constexpr,
    SILU: tl.constexpr,
) -> None:
    TILE: tl.constexpr = 8192 // WIDE
    channel, inside = tl.program_id(0) * GROUP + tl.arange(0, WIDE)[None, :], tl.arange(0, WIDE)[None, :] < GROUP
    place = tl.arange(0, TILE)[:, None]
    at = (tl.program_id(1) * places + place) * CHANNELS + channel
    added = tl.zeros((1, WIDE), tl.float32)
    if shift is not None:
        added += tl.load(shift + channel, inside, 0)
    total, squares = 0.0, 0.0
    for first in range(0, places, TILE):
        known = inside & (first + place < places)
        value = tl.where(known, tl.load(x + at + first * CHANNELS, known, 0) + added, 0)
        total, squares = total + tl.sum(value), squares + tl.sum(value * value)
    mean = total / (places * GROUP)
    variance = tl.maximum(squares / (places * GROUP) - mean * mean, 0)
    scale = tl.rsqrt(variance + epsilon) * tl.load(weight + channel, inside, 0).to(tl.float32)
    offset = (added - mean) * scale + tl.load(bias + channel, inside, 0)
    for first in range(0, places, TILE):
        known = inside & (first + place < places)
        value = tl.load(x + at + first * CHANNELS, known, 0) * scale + offset
        tl.store(out + at + first * CHANNELS, value * tl.sigmoid(value) if SILU else value, known)


def group_norm(x: Tensor, shift: Tensor | None, layer: nn.GroupNorm, silu: bool) -> Tensor:
    x = x.contiguous(memory_format=torch.channels_last)
    (rows, channels, height, width), out, group = x.shape, torch.empty_like(x), x.shape[1] // layer.num_groups
    sizes = channels, group, triton.next_power_of_2(group)
    _group_norm[layer.num_groups, rows](
        out, x, shift, layer.weight, layer.bias, height * width, layer.eps, *sizes, silu, num_warps=16
    )
    return out


@triton.jit
def _layer_norm(
    out: tl.tensor,
    x: tl.tensor,
    more: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    epsilon: float,
    DIM: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    column = tl.arange(0, WIDE)
    at, inside = tl.program_id(0) * DIM + column, column < DIM
    value = tl.load(x + at, inside, 0).to(tl.float32)
    if more is not None:
        value += tl.load(more + at, inside, 0)
        tl.store(x + at, value, inside)
    value = tl.where(inside, value - tl.sum(value) / DIM, 0)
    value *= tl.rsqrt(tl.sum(value * value) / DIM + epsilon)
    tl.store(out + at, value * tl.load(weight + column, inside) + tl.load(bias + column, inside), inside)


def layer_norm(x: Tensor, more: Tensor | None, layer: nn.LayerNorm) -> Tensor:
    out, dim = torch.empty_like(x), x.shape[-1]
    _layer_norm[(x.numel() // dim,)](
        out, x, more, layer.weight, layer.bias, layer.eps, dim, triton.next_power_of_2(dim), num_warps=1
    )
    return out


@triton.jit
def _geglu(out: tl.tensor, x: tl.tensor, DIM: tl.constexpr, TILE: tl.constexpr) -> None:
    row, column = tl.program_id(0), tl.program_id(1) * TILE + tl.arange(0, TILE)
    value = tl.load(x + 2 * row * DIM + column, column < DIM).to(tl.float32)
    gate = tl.load(x + (2 * row + 1) * DIM + column, column < DIM).to(tl.float32)
    tl.store(out + row * DIM + column, value * gate * (0.5 + 0.5 * tl.erf(gate * 0.7071067811865476)), column < DIM)


def geglu(x: Tensor) -> Tensor:
    dim, tile = x.shape[-1] // 2, 512
    out = x.new_empty(*x.shape[:-1], dim)
    _geglu[out.numel() // dim, triton.cdiv(dim, tile)](out, x, dim, tile, num_warps=2)
    return out


@triton.jit(do_not_specialize=["length"])
def _attend(
    out: tl.tensor,
    projected: tl.tensor,
    gate: tl.tensor,
    length: int,
    DIM: tl.constexpr,
    WIDTH: tl.constexpr,
    WIDE: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Flash attention: the keys come a tile at a time, and the sums so far are scaled down as the peak rises."""
    query, row = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None], tl.program_id(2)
    column, inside = tl.program_id(1) * WIDTH + tl.arange(0, WIDE)[None, :], tl.arange(0, WIDE)[None, :] < WIDTH
    own, source = (
        projected + row * length * 3 * DIM + column,
        projected + tl.num_programs(2) * length * 3 * DIM + column,
    )
    q = tl.load(own + query * 3 * DIM, inside & (query < length), 0)
    if gate is not None:
        share = tl.load(gate + query, query < length, 0).to(tl.float32)
        source_q = (tl.load(source + query * 3 * DIM, inside & (query < length), 0) * (1 - share)).to(q.dtype)
        q = (q * share).to(q.dtype)
    peak, total = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    mixed = tl.zeros((TILE, WIDE), tl.float32)
    for first in range(0, length, TILE):
        key = first + tl.arange(0, TILE)
        at, known = key[:, None] * 3 * DIM, inside & (key[:, None] < length)
        logits = tl.dot(q, tl.trans(tl.load(own + at + DIM, known, 0)))
        if gate is not None:
            logits = tl.dot(source_q, tl.trans(tl.load(source + at + DIM, known, 0)), logits)
        logits = tl.where(key[None, :] < length, logits * 1.4426950408889634, -float("inf"))
        higher = tl.maximum(peak, tl.max(logits, 1))
        odds, kept = tl.exp2(logits - higher[:, None]), tl.exp2(peak - higher)
        peak, total = higher, total * kept + tl.sum(odds, 1)
        mixed = tl.dot(odds.to(q.dtype), tl.load(own + at + 2 * DIM, known, 0), mixed * kept[:, None])
    tl.store(out + (row * length + query) * DIM + column, mixed / total[:, None], inside & (query < length))


def attend(projected: Tensor, gate: Tensor | None) -> Tensor:
    (rows, length, _, heads, width), tile = projected.shape, 64
    out = projected.new_empty(rows - (gate is not None), length, heads, width)
    sizes = heads * width, width, max(triton.next_power_of_2(width), 16), tile
    stages = 2 if width <= 64 else 1  # to stay within a consumer card's 99 kB of shared memory
    _attend[triton.cdiv(length, tile), heads, len(out)](out, projected, gate, length, *sizes, num_stages=stages)
    return out
