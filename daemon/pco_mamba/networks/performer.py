"""The performer: a flow-matching decoder that turns the retrieved prior into the prompt's own piano.

The output spectrogram is  prior * exp(z).  The flow samples the real part of z, band by band;
its imaginary part is the matching minimum phase. So every partial keeps the phase course of a
real recorded string, and an untrained flow is already a static equaliser match.
Levels are in nepers, after the prompt and its prior are each scaled to unit RMS.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nexttake.daemon.pco_mamba.networks.listener import QUERY
from nexttake.daemon.pco_mamba.networks.ssm import NORM_EPSILON, ComplexMamba, State, across_bands, along_time

RATE, HOP, WINDOW, BANDS = 44_100, 882, 3528, 48
HISS = 10 ** (-70 / 20)  # white noise in the prior, for the flow to raise to the prompt's noise floor
SPREAD = 0.6  # nepers per unit of the flow's variable
REACH = 3.5  # the largest gain or cut, in nepers


class Voicing(NamedTuple):
    """All that the performer keeps of the prompt's sound."""

    equaliser: Tensor  # b band
    summary: Tensor  # b band dim


@cache
def band_weights(finer: int = 1) -> Tensor:
    """bin x band triangles, evenly spaced in ERB rate, summing to one in every bin."""
    erb: Tensor = (1 + 0.00437 * torch.fft.rfftfreq(WINDOW, 1 / RATE, device="cpu").clamp(40, 18_000)).log()
    position = (erb - erb[0]) / (erb[-1] - erb[0]) * (BANDS - 1) * finer
    return (1 - (position[:, None] - torch.arange((BANDS - 1) * finer + 1, device="cpu")).abs()).clamp(min=0)


def minimum_phase(log_gain: Tensor) -> Tensor:
    """The complex log spectrum of the causal filter with this log magnitude. Linear in `log_gain`."""
    cepstrum = torch.fft.irfft(log_gain)[..., : WINDOW // 2]
    folded: Tensor = torch.fft.rfft(torch.cat([cepstrum[..., :1], 2 * cepstrum[..., 1:]], -1), WINDOW)
    return folded


def power(spectrum: Tensor) -> Tensor:
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


@cache
def _averages(device: torch.device) -> Tensor:
    return (band_weights() / band_weights().sum(0)).to(device)


def band_levels(power: Tensor) -> Tensor:
    """... bin, of a Hann-windowed, orthonormal STFT -> ... band."""
    return (power @ _averages(power.device) + 1e-8).log() / 2


def features(prior: Tensor, z: Tensor, equaliser: Tensor) -> Tensor:
    relative = prior - prior.mean(-1, keepdim=True)
    return torch.stack([prior / 2 + 1.5, relative / 2, z, equaliser[:, None].expand_as(z)], -1)


class Neck(nn.Module):
    """A causal scan along time in each band, then scans up and down the bands of each frame."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.along_time = ComplexMamba(dim, 2, 32, 8, 64, bands=BANDS)
        self.upwards, self.downwards = (ComplexMamba(dim, 1, 32, 8, BANDS) for _ in range(2))

    def initial_state(self, rows: int) -> State:
        return self.along_time.initial_state(rows * BANDS)

    def forward(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        x, state = along_time(self.along_time, x, state)
        return across_bands(self.upwards, self.downwards, x), state


class Performer(nn.Module):
    def __init__(self, dim: int = 64) -> None:
        super().__init__()
        self.band = nn.Parameter(torch.randn(BANDS, dim) * 0.1)
        self.prompt_in = nn.Sequential(nn.Linear(4, dim), nn.SiLU(), nn.Linear(dim, dim))
        self.prompt_neck = Neck(dim)
        self.prompt_out = nn.Sequential(nn.RMSNorm(dim, eps=NORM_EPSILON), nn.Linear(dim, 2 * dim))
        self.flow_in = nn.Sequential(nn.Linear(4, dim), nn.SiLU(), nn.Linear(dim, dim))
        self.film = nn.Sequential(nn.Linear(QUERY + 8, dim), nn.SiLU(), nn.Linear(dim, 4 * dim))
        self.necks: Any = nn.ModuleList(Neck(dim) for _ in range(2))
        self.flow_out = nn.Sequential(
            nn.RMSNorm(dim, eps=NORM_EPSILON), nn.Linear(dim, dim), nn.SiLU(), nn.Linear(dim, 1)
        )

    def initial_state(self, rows: int) -> list[State]:
        """For one step of the ODE: a stream keeps one of these per step."""
        return [neck.initial_state(rows) for neck in self.necks]

    def voicing(self, prior: Tensor, prompt: Tensor, known: Tensor) -> Voicing:
        """From the levels of the prompt and of its own notes' prior; known: b t 1, the frames that count."""
        transfer = (prompt - prior).clamp(-REACH, REACH) * known
        equaliser = transfer.sum(1) / known.sum(1)
        x = self.prompt_in(features(prior, (transfer - equaliser[:, None]) / SPREAD, equaliser)) * known[..., None]
        x, _ = self.prompt_neck(x + self.band.to(x.dtype), self.prompt_neck.initial_state(len(x)))
        value, gate = self.prompt_out(x.float()).float().chunk(2, -1)
        gate = gate.sigmoid() * known[..., None]
        return Voicing(equaliser, (value * gate).sum(1) / (gate.sum(1) + 1e-3))

    def velocity(
        self, z: Tensor, time: Tensor, prior: Tensor, voicing: Voicing, retrieved: Tensor, states: list[State]
    ) -> tuple[Tensor, list[State]]:
        """dz/dt (Eq. 9). `retrieved`, b QUERY, is the library's aggregated embedding; it enters by FiLM (Eq. 8)."""
        angles = time[:, None] * torch.tensor([1.0, 2, 4, 8], device=z.device) * torch.pi / 2
        film = self.film(torch.cat([retrieved, angles.sin(), angles.cos()], -1))[:, None, None].chunk(4, -1)
        x = self.flow_in(features(prior, z, voicing.equaliser))
        x, carried = x + (self.band + voicing.summary[:, None]).to(x.dtype), []
        for i, (neck, state) in enumerate(zip(self.necks, states, strict=True)):
            x, state = neck(x * (1 + film[2 * i]) + film[2 * i + 1], state)
            carried.append(state)
        t = time[:, None, None]
        return self.flow_out(x.float())[..., 0].float() + z * (2 * t - 1) / (t**2 + (1 - t) ** 2), carried

    def transfer(
        self, noise: Tensor, prior: Tensor, voicing: Voicing, retrieved: Tensor, states: list[list[State]]
    ) -> tuple[Tensor, list[list[State]]]:
        """Euler's method, one step for each entry of `states`. One step gives the expected transfer."""
        z, carried = noise, []
        for i, state in enumerate(states):
            velocity, state = self.velocity(z, z.new_full((len(z),), i / len(states)), prior, voicing, retrieved, state)
            z = z + velocity / len(states)
            carried.append(state)
        return (voicing.equaliser[:, None] + SPREAD * z).clamp(-REACH, REACH), carried
