"""The whole complex Mamba layer as one recurrent kernel: a sequence stays in cache from its norm to its output."""

import math
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.kernels import lanes
from nexttake.daemon.kernels.lanes import WIDTH, kernel, load, peek, scratch, store
from nexttake.daemon.kernels.matmul import aligned, multiply, panels, widened
from nexttake.daemon.pco_mamba.networks.ssm import NORM_EPSILON, ComplexMamba, State

SPAN = 128  # steps whose intermediate values fit in the second-level cache

# Input panels, output panels, convolution taps and bias, step gain and bias by band, poles, skip.
Weights = tuple[Floats, Floats, Floats, Floats, Floats, Floats]
WEIGHTS = "Tuple((f4[:, :, ::1], f4[:, :, ::1], f4[:, ::1], f4[:, :, ::1], f4[:, ::1], f4[::1]))"


def packed(layer: ComplexMamba, small: bool = False) -> Weights:
    """The norms' gains are folded into the matrices after them, and the step shares the input's product."""
    if layer.width % WIDTH or (4 * layer.modes) % WIDTH or layer.project_out.out_features % WIDTH:
        raise ValueError(f"The fused layer needs sizes that are multiples of {WIDTH}.")
    frequency = layer.log_frequency.exp()
    pole = torch.complex(-layer.log_decay.exp()[:, None].expand_as(frequency), frequency).flatten()
    pole = pole.repeat(math.lcm(len(pole), WIDTH) // len(pole))
    return (
        panels(torch.cat([layer.project_in.weight, layer.project_step.weight]) * layer.norm.weight, small),
        panels(layer.project_out.weight * layer.gate_norm.weight, small),
        aligned(torch.cat([layer.conv, layer.conv_bias[None]])),
        aligned(widened(torch.stack([layer.step_gain, layer.step_bias], 1))),
        aligned(torch.stack([pole.real, pole.imag, pole.reciprocal().real, pole.reciprocal().imag])),
        aligned(layer.skip[:, 0]),
    )


@kernel()
def normalise(x: Floats, out: Floats) -> None:
    """RMS norm of each row, without its gain."""
    for t in range(len(x)):
        squares = lanes.splat(0.0)
        for i in range(0, x.shape[1], WIDTH):
            squares = squares + load(x, t, i) * load(x, t, i)
        scale = np.float32(1) / np.sqrt(lanes.total(squares) / np.float32(x.shape[1]) + np.float32(NORM_EPSILON))
        for i in range(0, x.shape[1], WIDTH):
            store(out, t, i, load(x, t, i) * scale)


@kernel()
def _convolve(projected: Floats, first: int, taps: Floats, past: Floats) -> None:
    """The causal convolution and its SiLU, in place on the columns from `first`."""
    for i in range(0, taps.shape[1], WIDTH):
        a, b, c = load(past, 0, i), load(past, 1, i), load(past, 2, i)
        for t in range(len(projected)):
            d = load(projected, t, first + i)
            mixed = load(taps, 4, i) + a * load(taps, 0, i) + b * load(taps, 1, i) + c * load(taps, 2, i)
            store(projected, t, first + i, lanes.silu(mixed + d * load(taps, 3, i)))
            a, b, c = b, c, d
        store(past, 0, i, a)
        store(past, 1, i, b)
        store(past, 2, i, c)


@kernel()
def _discretise(projected: Floats, band: Floats, poles: Floats, heads: int, modes: int) -> Floats:
    """Eq. 2 and 5. Rows: exp(step * pole) and (exp(step * pole) - 1) / pole, re and im. Columns: (t, head, mode)."""
    first, size = projected.shape[1] - WIDTH, len(projected) * heads * modes
    steps, out = scratch(1, size), scratch(4, size + -size % WIDTH)
    for t in range(len(projected)):
        store(projected, t, first, lanes.softplus(load(projected, t, first) * load(band, 0, 0) + load(band, 1, 0)))
    for t in range(len(projected)):
        for head in range(heads):
            for mode in range(0, modes, WIDTH):  # a store's surplus lanes are overwritten by the next one
                store(steps, 0, (t * heads + head) * modes + mode, lanes.splat(peek(projected, t, first + head)))
    for i in range(0, size, WIDTH):
        step, pole = load(steps, 0, i), i % poles.shape[1]
        shrink = lanes.expm1(step * load(poles, 0, pole))
        sin, versin = lanes.sin_versin(step * load(poles, 1, pole))
        re, im = shrink - (shrink + 1.0) * versin, (shrink + 1.0) * sin
        store(out, 0, i, re + 1.0)
        store(out, 1, i, im)
        store(out, 2, i, re * load(poles, 2, pole) - im * load(poles, 3, pole))
        store(out, 3, i, re * load(poles, 3, pole) + im * load(poles, 2, pole))
    return out


@kernel()
def _scan(out: Floats, projected: Floats, discrete: Floats, skip: Floats, hidden: Floats) -> None:
    """Eq. 6 and the gate. The columns of `projected` are gate, x, B, C and step."""
    heads, modes, width = hidden.shape[0], hidden.shape[1] // 2, hidden.shape[2]
    inner = heads * width
    b, c = 2 * inner, 2 * inner + 2 * modes
    for head in range(heads):
        state = hidden[head]
        for lane in range(0, width, WIDTH):
            column = head * width + lane
            for t in range(len(projected)):
                x = load(projected, t, inner + column)
                y_re, y_im = x * skip[head], lanes.splat(0.0)
                for n in range(modes):
                    i = (t * heads + head) * modes + n
                    turn_re, turn_im = peek(discrete, 0, i), peek(discrete, 1, i)
                    hold_re, hold_im = peek(discrete, 2, i), peek(discrete, 3, i)
                    b_re, b_im = peek(projected, t, b + n), peek(projected, t, b + modes + n)
                    old_re, old_im = load(state, n, lane), load(state, modes + n, lane)
                    re = x * (hold_re * b_re - hold_im * b_im) + old_re * turn_re - old_im * turn_im
                    im = x * (hold_re * b_im + hold_im * b_re) + old_re * turn_im + old_im * turn_re
                    store(state, n, lane, re)
                    store(state, modes + n, lane, im)
                    y_re = y_re + re * peek(projected, t, c + n)
                    y_im = y_im + im * peek(projected, t, c + modes + n)
                store(out, t, column, y_re - y_im)
    for t in range(len(projected)):
        for column in range(0, inner, WIDTH):
            store(out, t, column, load(out, t, column) * lanes.silu(load(projected, t, column)))


@kernel()
def project(u: Floats, weights: Weights) -> Floats:
    normed = scratch(len(u), u.shape[1])
    normalise(u, normed)
    return multiply(normed, weights[0])


@kernel()
def recur(mixed: Floats, projected: Floats, weights: Weights, band: int, conv: Floats, hidden: Floats) -> None:
    """All that depends on the steps before. Fills `mixed`, and advances `conv` and `hidden` in place."""
    _, _, taps, bands, poles, skip = weights
    _convolve(projected, mixed.shape[1], taps, conv)
    _scan(mixed, projected, _discretise(projected, bands[band], poles, len(skip), hidden.shape[1] // 2), skip, hidden)


@kernel()
def add_projected(out: Floats, total: Floats, mixed: Floats, weights: Weights) -> None:
    normalise(mixed, mixed)
    y = multiply(mixed, weights[1])
    for t in range(len(y)):
        for i in range(0, y.shape[1], WIDTH):
            store(out, t, i, load(total, t, i) + load(y, t, i))


@kernel()
def mix(out: Floats, total: Floats, u: Floats, weights: Weights, band: int, conv: Floats, hidden: Floats) -> None:
    """out = total + mixer(u) for one sequence. The three may be one array."""
    for start in range(0, len(u), SPAN):
        span = slice(start, start + SPAN)
        projected = project(u[span], weights)
        mixed = scratch(len(projected), weights[1].shape[1])
        recur(mixed, projected, weights, band, conv, hidden)
        add_projected(out[span], total[span], mixed, weights)


@kernel(f"void(f4[:, :, :], f4[:, :, :], f4[:, :, :], {WEIGHTS}, f4[:, :, ::1], f4[:, :, :, ::1])", parallel=True)
def _mix_rows(out: Floats, total: Floats, u: Floats, weights: Weights, conv: Floats, hidden: Floats) -> None:
    for row in numba.prange(len(u)):
        mix(out[row], total[row], u[row], weights, row % len(weights[3]), conv[row], hidden[row])


class FusedMamba(nn.Module):
    """Stands in for a trained `ComplexMamba` on the CPU."""

    def __init__(self, layer: ComplexMamba) -> None:
        super().__init__()
        self.weights = packed(layer)
        self.shapes = [part.shape[1:] for part in layer.initial_state(1)]

    def initial_state(self, rows: int) -> State:
        return State(*(torch.zeros(rows, *shape) for shape in self.shapes))

    def carry(self, u: Tensor, state: State) -> tuple[Tensor, State]:
        state = State(*(part.clone(memory_format=torch.contiguous_format) for part in state))
        return self._run(u, u, state, np.s_[:]), state

    def sweep(self, total: Tensor, u: Tensor, backwards: bool = False) -> Tensor:
        return self._run(total, u, self.initial_state(len(u)), np.s_[:, :: -1 if backwards else 1])

    def _run(self, total: Tensor, u: Tensor, state: State, order: Any) -> Tensor:
        assert u.stride(-1) == total.stride(-1) == 1
        out = torch.empty_like(total)
        sequences = out.numpy()[order], total.numpy()[order], u.numpy()[order]
        _mix_rows(*sequences, self.weights, state.conv.numpy(), state.hidden.numpy())
        return out
