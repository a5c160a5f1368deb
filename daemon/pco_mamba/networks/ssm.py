"""The complex selective state-space layer (PCo-Mamba, Eq. 1-6).

Each head runs  h_t = exp(step_t * pole) h_{t-1} + (exp(step_t * pole) - 1) / pole * B_t x_t,
y_t = Re(C_t h_t),  with complex poles, B and C. The poles of a head share their real part, so
rotating B and C by the accumulated angle turns a chunk into Mamba-2's real matrix form. Angles
restart at every chunk, which keeps them exact however long a stream runs.

Shapes: b batch, t time, c chunks, l steps in a chunk, h heads, p head width, n complex modes.
A complex axis is stored as 2n reals: real parts, then imaginary parts.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CONV_WIDTH = 4
NORM_EPSILON = 1e-5


class State(NamedTuple):
    conv: Tensor  # b, CONV_WIDTH - 1, channels
    hidden: Tensor  # b, h, 2n, p; always float32


def times(z: Tensor, re: Tensor, im: Tensor, dim: int = -1) -> Tensor:
    """Multiply a complex axis by re + i im."""
    z_re, z_im = z.chunk(2, dim)
    return torch.cat([z_re * re - z_im * im, z_re * im + z_im * re], dim)


def rotated(step: Tensor, write: Tensor, read: Tensor, decay: Tensor, frequency: Tensor) -> tuple[Tensor, ...]:
    """... h l d each: B and C of the real form, the time since the chunk began, and its angles' cosine and sine."""
    a, w = decay[:, None, None], frequency[:, None]
    elapsed = step.cumsum(-2)
    cos, sin = torch.cos(w * elapsed), torch.sin(w * elapsed)

    shrink = torch.expm1(a * step)
    hold_re = shrink * torch.cos(w * step) - 2 * torch.sin(w * step / 2) ** 2
    hold_im = (shrink + 1) * torch.sin(w * step)
    write = times(times(write, hold_re, hold_im), a / (a * a + w * w), -w / (a * a + w * w))
    write = times(write, cos, -sin)
    read_re, read_im = times(read, cos, sin).chunk(2, -1)
    read = torch.cat([read_re, -read_im], -1)  # so that a dot product gives Re(C h)
    return write, read, elapsed, cos, sin


def scan(
    x: Tensor,  # b t h p
    step: Tensor,  # b t h
    write: Tensor,  # b t 2n: B
    read: Tensor,  # b t 2n: C
    decay: Tensor,  # h: the poles' real part, negative
    frequency: Tensor,  # h n: the poles' imaginary parts
    hidden: Tensor | None,
    chunk: int,
) -> tuple[Tensor, Tensor | None]:
    """Run the recurrence. With no `hidden`, the input is one whole sequence of one chunk."""
    length, dtype = x.shape[1], x.dtype
    chunk = min(chunk, length)

    def split(value: Tensor) -> Tensor:  # b t h d -> b c h l d; a padded step of 0 changes nothing
        value = F.pad(value, (0, 0, 0, 0, 0, -length % chunk))
        return torch.unflatten(value, 1, (-1, chunk)).transpose(2, 3)

    x, step = split(x), split(step[..., None])
    write, read = split(write[:, :, None]).float(), split(read[:, :, None]).float()
    write, read, elapsed, cos, sin = rotated(step, write, read, decay, frequency)
    fade = decay[:, None, None] * elapsed
    causal = torch.ones(chunk, chunk, dtype=torch.bool, device=x.device).tril()
    between = torch.where(causal, fade - fade.mT, -math.inf).exp()
    y = ((read.to(dtype) @ write.to(dtype).mT) * between).to(dtype) @ x

    if hidden is not None:
        total = fade[:, :, :, -1:]
        written = ((write * (total - fade).exp()).to(dtype).mT @ x).float()
        turn_cos, turn_sin = cos[:, :, :, -1, :, None], sin[:, :, :, -1, :, None]
        entering = []
        for c in range(x.shape[1]):
            entering.append(hidden)
            hidden = times(hidden * total[:, c].exp() + written[:, c], turn_cos[:, c], turn_sin[:, c], -2)
        y = y + (read * fade.exp()).to(dtype) @ torch.stack(entering, 1).to(dtype)
    return y.transpose(2, 3).flatten(1, 2)[:, :length], hidden


class ComplexMamba(nn.Module):
    """A pre-norm Mamba mixer. With `bands`, rows are (batch, band) and each band has its own step."""

    def __init__(self, dim: int, heads: int, width: int, modes: int, chunk: int, bands: int = 1) -> None:
        super().__init__()
        self.heads, self.width, self.modes, self.chunk = heads, width, modes, chunk
        self.scan: Callable[..., tuple[Tensor, Tensor | None]] = scan
        inner, channels = heads * width, heads * width + 4 * modes
        self.norm = nn.RMSNorm(dim, eps=NORM_EPSILON)
        self.project_in = nn.Linear(dim, inner + channels, bias=False)
        self.project_step = nn.Linear(dim, heads, bias=False)
        self.conv = nn.Parameter(torch.empty(CONV_WIDTH, channels).uniform_(-0.5, 0.5))
        self.conv_bias = nn.Parameter(torch.zeros(channels))
        step = torch.logspace(-2.3, -0.5, heads)
        treble = torch.linspace(-0.7, 0.7, bands).exp()[:, None] if bands > 1 else torch.ones(1, 1)
        self.step_gain = nn.Parameter(torch.ones(bands, heads))
        self.step_bias = nn.Parameter((step * treble).expm1().log())
        self.log_decay = nn.Parameter(torch.zeros(heads))
        self.log_frequency = nn.Parameter((torch.logspace(-0.3, -3.5, modes) / step[:, None].sqrt()).log())
        self.skip = nn.Parameter(torch.ones(heads, 1))
        self.gate_norm = nn.RMSNorm(inner, eps=NORM_EPSILON)
        self.project_out = nn.Linear(inner, dim, bias=False)
        self.project_out.weight.data *= 0.3

    def initial_state(self, rows: int) -> State:
        return State(
            self.conv.new_zeros(rows, CONV_WIDTH - 1, self.conv.shape[1]),
            self.conv.new_zeros(rows, self.heads, 2 * self.modes, self.width),
        )

    def carry(self, u: Tensor, state: State) -> tuple[Tensor, State]:
        """u plus its causal mix, going on from `state`, which is left as it was."""
        y, conv, hidden = self._mix(u, state.conv, state.hidden)
        assert hidden is not None
        return u + y, State(conv, hidden)

    def sweep(self, total: Tensor, u: Tensor, backwards: bool = False) -> Tensor:
        """`total` plus the mix of whole sequences, each one chunk long."""
        rest = u.new_zeros(len(u), CONV_WIDTH - 1, self.conv.shape[1])
        if backwards:
            return total + self._mix(u.flip(1), rest, None)[0].flip(1)
        return total + self._mix(u, rest, None)[0]

    def _mix(self, u: Tensor, conv: Tensor, hidden: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        length, inner = u.shape[1], self.heads * self.width
        u = self.norm(u.float())
        gate, mixed = self.project_in(u).split([inner, self.conv.shape[1]], -1)
        padded = torch.cat([conv.to(mixed.dtype), mixed], 1)
        mixed = sum((padded[:, i : i + length] * self.conv[i] for i in range(CONV_WIDTH)), self.conv_bias)
        x, write, read = torch.split(F.silu(mixed).to(gate.dtype), [inner, 2 * self.modes, 2 * self.modes], -1)
        x = torch.unflatten(x, -1, (self.heads, self.width))

        step = self.project_step(u).float().unflatten(0, (-1, len(self.step_bias)))
        step = F.softplus(step * self.step_gain[:, None] + self.step_bias[:, None]).flatten(0, 1)
        y, hidden = self.scan(x, step, write, read, -self.log_decay.exp(), self.log_frequency.exp(), hidden, self.chunk)
        y = self.project_out(self.gate_norm((y + x * self.skip).flatten(2) * F.silu(gate)))
        return y, padded[:, length:].float(), hidden


def along_time(layer: ComplexMamba, x: Tensor, state: State) -> tuple[Tensor, State]:
    """One axis of the bi-axial neck: a causal scan in each band of x, which is b t band dim."""
    y, state = layer.carry(x.transpose(1, 2).flatten(0, 1), state)
    return torch.unflatten(y, 0, (len(x), -1)).transpose(1, 2), state


def across_bands(upwards: ComplexMamba, downwards: ComplexMamba, x: Tensor) -> Tensor:
    """The other axis: scans up and down the bands of each frame."""
    frames = x.flatten(0, 1)
    return downwards.sweep(upwards.sweep(frames, frames), frames, backwards=True).view(x.shape)
