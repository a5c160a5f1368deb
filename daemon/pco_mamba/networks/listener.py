"""The listener: complex-band encoder and bi-axial neck, from audio to notes, timbre and room.

One band per piano key; a band sees the complex spectrum around its key's partials. The time scans
are causal, so the state carries over from block to block; the frequency scans run both ways.
Output frame t describes input frame t - DELAY, which is centred on sample (t - DELAY) * HOP.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nexttake.daemon.audio.notes import KEYS
from nexttake.daemon.pco_mamba.networks.ssm import NORM_EPSILON, ComplexMamba, State, across_bands, along_time

RATE, HOP, WINDOW, DELAY = 16_000, 320, 2048, 6
EXPECTED_RMS = 0.05
SEMITONES, PER_SEMITONE = 98, 3
PARTIALS = (-19, -12, 0, 12, 19, 24, 28, 31, 34, 36, 38, 40)  # semitones from the key
STEM_FRAMES = 4  # past frames that the two stem convolutions need
CONTEXT = WINDOW // 2 + (2 + STEM_FRAMES) * HOP  # samples needed before the first frame's centre
COLOURS, QUERY = 64, 32
FLOOR = 1e-5


class Heard(NamedTuple):
    onset: Tensor  # b t key, logit of a triangle two frames wide on each side of an onset
    sounding: Tensor  # b t key, logit
    velocity: Tensor  # b t key, MIDI velocity / 128
    colour: Tensor  # b t COLOURS; its mean over time goes to Listener.describe


def log_frequency_bank(cents: float = 0.0) -> Tensor:
    """Triangular weights from FFT bins to thirds of a semitone, A0 upwards, for a piano `cents` above A = 440 Hz."""
    size = 2 * WINDOW
    centres = 27.5 * torch.exp2((torch.arange(SEMITONES * PER_SEMITONE) - 1) / (12 * PER_SEMITONE) + cents / 1200)
    widths = (centres * (2 ** (1 / (12 * PER_SEMITONE)) - 1)).clamp(min=RATE / size)
    bank: Tensor = (1 - (torch.fft.rfftfreq(size, 1 / RATE)[:, None] - centres).abs() / widths).clamp(min=0)
    return bank / bank.sum(0).clamp(min=1e-9)


class ComplexBands(nn.Module):
    """Level at two window lengths, and how far each partial's phase strays from steady rotation."""

    windows: Tensor

    def __init__(self) -> None:
        super().__init__()
        short = F.pad(torch.hann_window(WINDOW // 4), (3 * WINDOW // 8,) * 2)
        windows = torch.stack([torch.hann_window(WINDOW), short])
        self.register_buffer("windows", windows / windows.sum(1, keepdim=True), persistent=False)

    def forward(self, audio: Tensor, bank: Tensor) -> Tensor:
        frames = audio.unfold(-1, WINDOW, HOP)
        long, short = torch.fft.rfft(frames[:, None] * self.windows[:, None], 2 * WINDOW).unbind(1)
        level, brief, re, im = self.banded(long, short, bank)
        level = level + FLOOR
        return torch.stack([level.log() / 2 + 4, (brief + FLOOR).log() / 2 + 4, re / level, im / level], 1)

    def banded(self, long: Tensor, short: Tensor, bank: Tensor) -> Tensor:
        unit = long / (long.abs() + 1e-9)
        turn = long[:, 2:] * unit[:, 1:-1].conj() ** 2 * unit[:, :-2]
        return torch.stack([long[:, 2:].abs(), short[:, 2:].abs(), turn.real, turn.imag]) @ bank


class Listener(nn.Module):
    def __init__(self, dim: int = 96, stem: int = 16, depth: int = 3) -> None:
        super().__init__()
        self.bands = ComplexBands()
        self.stem = nn.Sequential(
            nn.Conv2d(4, stem, (3, 7), padding=(0, 3)), nn.SiLU(), nn.Conv2d(stem, stem, 3, padding=(0, 1)), nn.SiLU()
        )
        self.gather = nn.Linear(len(PARTIALS) * PER_SEMITONE * stem, dim)
        self.key = nn.Parameter(torch.randn(KEYS, dim) * 0.02)
        self.along_time: Any = nn.ModuleList(ComplexMamba(dim, 4, 32, 8, 64, bands=KEYS) for _ in range(depth))
        self.upwards: Any = nn.ModuleList(ComplexMamba(dim, 2, 32, 16, KEYS) for _ in range(depth - 1))
        self.downwards: Any = nn.ModuleList(ComplexMamba(dim, 2, 32, 16, KEYS) for _ in range(depth - 1))
        self.norm = nn.RMSNorm(dim, eps=NORM_EPSILON)
        self.hidden = nn.Linear(dim, dim)
        self.notes = nn.Linear(dim, 3)
        self.notes.bias.data = torch.tensor([-5.0, -3.0, 0.5])
        self.colour = nn.Linear(dim, COLOURS)
        self.summary = nn.Sequential(
            nn.LayerNorm(COLOURS), nn.Linear(COLOURS, 128), nn.SiLU(), nn.Linear(128, QUERY + 2)
        )

    def initial_state(self, rows: int) -> list[State]:
        return [layer.initial_state(rows * KEYS) for layer in self.along_time]

    def forward(self, audio: Tensor, bank: Tensor, states: list[State]) -> tuple[Heard, list[State]]:
        """audio: b, CONTEXT + (t - 1) * HOP + WINDOW / 2 samples, for t frames."""
        x, carried = self.encode(self.bands(audio, bank)), []  # b t key dim
        for i, (layer, state) in enumerate(zip(self.along_time, states, strict=True)):
            if i:
                x = across_bands(self.upwards[i - 1], self.downwards[i - 1], x)
            x, state = along_time(layer, x, state)
            carried.append(state)
        return self.decode(x), carried

    def encode(self, spectrum: Tensor) -> Tensor:
        x: Tensor = self.stem(spectrum.contiguous(memory_format=torch.channels_last)).permute(0, 2, 3, 1)
        x = F.pad(x.reshape(*x.shape[:2], SEMITONES, -1), (0, 0, -PARTIALS[0], KEYS + PARTIALS[-1] - SEMITONES))
        x = self.gather(torch.cat([x.narrow(2, offset - PARTIALS[0], KEYS) for offset in PARTIALS], -1))
        return torch.add(x, self.key.to(x.dtype))

    def decode(self, x: Tensor) -> Heard:
        x = self.norm(x.float())
        onset, sounding, velocity = self.notes(F.silu(self.hidden(x))).float().unbind(-1)
        weight = sounding.detach().sigmoid()[..., None] + 0.02
        return Heard(onset, sounding, velocity, (F.silu(self.colour(x)) * weight).mean(2))

    def describe(self, colour: Tensor) -> tuple[Tensor, Tensor]:
        """Mean colour -> the unit retrieval query, and the room: ln(RT60 s), wet over dry in dB / 10."""
        query, room = self.summary(colour).float().split([QUERY, 2], -1)
        return F.normalize(query, dim=-1), room
