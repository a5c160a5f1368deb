"""The composer's step on CUDA: three Triton kernels a layer, and the copies to and fro, replayed as one graph.

It takes the weights as `mixer.packed` lays them out. Each row is worked out by programs of its own.
"""

import torch
import triton
import triton.language as tl

from nexttake.daemon.audio.arrays import Floats, Ints
from nexttake.daemon.kernels.graphs import recorded
from nexttake.daemon.kernels.lanes import WIDTH
from nexttake.daemon.pco_mamba.kernels.trunk import MOST_ROWS, Batch, Layers, Trunk
from nexttake.daemon.pco_mamba.networks.ssm import NORM_EPSILON, ComplexMamba

PANEL, EPSILON = tl.constexpr(WIDTH), tl.constexpr(NORM_EPSILON)


@triton.jit
def _normed_product(x: tl.tensor, panels: tl.tensor, DIM: tl.constexpr) -> tl.tensor:
    """This program's panel of it."""
    inputs = tl.arange(0, DIM)
    value = tl.load(x + tl.program_id(1) * DIM + inputs)
    weights = tl.load(panels + (tl.program_id(0) * DIM + inputs[:, None]) * PANEL + tl.arange(0, PANEL))
    return tl.sum(value[:, None] * weights, 0) * tl.rsqrt(tl.sum(value * value) / DIM + EPSILON)


@triton.jit
def _enter(
    projected: tl.tensor,
    x: tl.tensor,
    playing: tl.tensor,
    panels: tl.tensor,
    taps: tl.tensor,
    conv: tl.tensor,
    DIM: tl.constexpr,
    INNER: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    row, column = tl.program_id(1), tl.program_id(0) * PANEL + tl.arange(0, PANEL)
    if tl.load(playing + row) > 0:
        value = _normed_product(x, panels, DIM)
        convolved = (column >= INNER) & (column < INNER + CHANNELS)
        tap, past = taps + column - INNER, conv + row * 3 * CHANNELS + column - INNER
        a, b, c = tl.load(past, convolved), tl.load(past + CHANNELS, convolved), tl.load(past + 2 * CHANNELS, convolved)
        mixed = tl.load(tap + 4 * CHANNELS, convolved) + a * tl.load(tap, convolved)
        mixed += b * tl.load(tap + CHANNELS, convolved) + c * tl.load(tap + 2 * CHANNELS, convolved)
        mixed += value * tl.load(tap + 3 * CHANNELS, convolved)
        tl.debug_barrier()  # several warps read what one of them now overwrites
        tl.store(past, b, convolved)
        tl.store(past + CHANNELS, c, convolved)
        tl.store(past + 2 * CHANNELS, value, convolved)
        value = tl.where(convolved, mixed * tl.sigmoid(mixed), value)
        tl.store(projected + row * tl.num_programs(0) * PANEL + column, value)


@triton.jit
def _recur(
    mixed: tl.tensor,
    projected: tl.tensor,
    playing: tl.tensor,
    band: tl.tensor,
    poles: tl.tensor,
    skip: tl.tensor,
    hidden: tl.tensor,
    HEADS: tl.constexpr,
    MODES: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    INNER: tl.constexpr = HEADS * WIDE
    head, row, mode, lane = tl.program_id(0), tl.program_id(1), tl.arange(0, MODES)[:, None], tl.arange(0, WIDE)
    if tl.load(playing + row) > 0:
        own = projected + row * (2 * INNER + 4 * MODES + PANEL)
        gate, x = tl.load(own + head * WIDE + lane), tl.load(own + INNER + head * WIDE + lane)
        b, c = own + 2 * INNER + mode, own + 2 * INNER + 2 * MODES + mode
        step = tl.load(own + 2 * INNER + 4 * MODES + head) * tl.load(band + head) + tl.load(band + PANEL + head)
        step = tl.maximum(step, 0) + tl.log(1 + tl.exp(-tl.abs(step)))
        pole = poles + head * MODES + mode
        fade, angle = tl.exp(step * tl.load(pole)), step * tl.load(pole + HEADS * MODES)
        turn_re, turn_im = fade * tl.cos(angle), fade * tl.sin(angle)
        over_re, over_im = tl.load(pole + 2 * HEADS * MODES), tl.load(pole + 3 * HEADS * MODES)
        hold_re, hold_im = (turn_re - 1) * over_re - turn_im * over_im, (turn_re - 1) * over_im + turn_im * over_re
        state = hidden + ((row * HEADS + head) * 2 * MODES + mode) * WIDE + lane
        old_re, old_im, b_re, b_im = tl.load(state), tl.load(state + MODES * WIDE), tl.load(b), tl.load(b + MODES)
        re = x * (hold_re * b_re - hold_im * b_im) + old_re * turn_re - old_im * turn_im
        im = x * (hold_re * b_im + hold_im * b_re) + old_re * turn_im + old_im * turn_re
        tl.store(state, re)
        tl.store(state + MODES * WIDE, im)
        y = tl.sum(re * tl.load(c) - im * tl.load(c + MODES), 0) + x * tl.load(skip + head)
        tl.store(mixed + row * INNER + head * WIDE + lane, y * gate * tl.sigmoid(gate))


@triton.jit
def _leave(x: tl.tensor, mixed: tl.tensor, playing: tl.tensor, panels: tl.tensor, INNER: tl.constexpr) -> None:
    if tl.load(playing + tl.program_id(1)) > 0:
        own = x + (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * PANEL + tl.arange(0, PANEL)
        total = tl.load(own) + _normed_product(mixed, panels, INNER)
        tl.debug_barrier()
        tl.store(own, total)


class CudaTrunk(Trunk):
    """It is its own batch, so it has one at a time. A prompt is read on the CPU, where its notes share the weights."""

    def __init__(self, layers: list[ComplexMamba], device: torch.device) -> None:
        super().__init__(layers)
        weights = [torch.from_numpy(part).to(device) for part in self.weights]
        self._weights = [part if part.is_floating_point() else part.view(torch.half) for part in weights]
        self._states = [torch.zeros(len(part), MOST_ROWS, *part.shape[1:], device=device) for part in self.blank]
        self._dim, self._rows = weights[0].shape[2], 0
        self._post = torch.zeros(MOST_ROWS * (self._dim + 1), pin_memory=device.type == "cuda")  # x, and who plays
        x, self._playing = self._post.numpy()[:-MOST_ROWS], self._post.numpy()[-MOST_ROWS:]
        self._x, self._run = x.reshape(MOST_ROWS, -1), recorded(self._launch, device)

    def batch(self, states: list[Layers]) -> Batch:
        for row, state in enumerate(states):
            for held, part in zip(self._states, state, strict=True):
                held[:, row] = torch.from_numpy(part)
        self._rows = len(states)
        return self

    def step(self, x: Floats, rows: Ints) -> None:
        self._playing.fill(0)
        self._x[rows], self._playing[rows] = x, 1
        self._run()
        x[:] = self._x[rows]

    def states(self) -> list[Layers]:
        return [
            Layers(*(held[:, row].contiguous().cpu().numpy() for held in self._states)) for row in range(self._rows)
        ]

    def _launch(self) -> None:
        x = self._post.to(self._states[0].device, non_blocking=True, copy=True)
        playing = x[-MOST_ROWS:]
        for enter, leave, taps, band, poles, skip, conv, hidden in zip(*self._weights, *self._states, strict=True):
            _, heads, parts, wide = hidden.shape
            projected, mixed = x.new_empty(MOST_ROWS, len(enter) * WIDTH), x.new_empty(MOST_ROWS, heads * wide)
            sizes = self._dim, heads * wide, taps.shape[1]
            _enter[len(enter), MOST_ROWS](projected, x, playing, enter, taps, conv, *sizes, num_warps=8)
            _recur[heads, MOST_ROWS](mixed, projected, playing, band, poles, skip, hidden, heads, parts // 2, wide)
            _leave[len(leave), MOST_ROWS](x, mixed, playing, leave, heads * wide, num_warps=8)
        self._post.copy_(x, non_blocking=True)
