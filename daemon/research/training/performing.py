"""The performer's task: the flow from noise to the gains that turn one piano into a recording of another (Eq. 10)."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from nexttake.daemon.audio.arrays import Floats, rms
from nexttake.daemon.audio.notes import Notes
from nexttake.daemon.pco_mamba import library, voices
from nexttake.daemon.pco_mamba.hearing import Ear
from nexttake.daemon.pco_mamba.networks.listener import QUERY
from nexttake.daemon.pco_mamba.networks.performer import HOP, RATE, REACH, SPREAD, WINDOW, Performer, band_levels, power
from nexttake.daemon.pco_mamba.networks.ssm import State
from nexttake.daemon.pco_mamba.performing import spectrum, with_hiss
from nexttake.daemon.research.training import studio
from nexttake.daemon.research.training.corpus import Piece, split
from nexttake.daemon.research.training.fitting import Task, carried, mixed_precision
from nexttake.daemon.research.training.supply import Supply

CLIP = 600  # frames
HELD_OUT = 24  # clips


class Pair(NamedTuple):
    """The levels of a recording, and of its notes on a library piano."""

    true: Floats
    prior: Floats
    piano: int


def as_heard(random: Generator, notes: Notes, doubt: float) -> Notes:
    """With a listener's bias, and so much of its mistakes."""
    heard, count = notes.copy(), len(notes)
    heard["velocity"] = (notes["velocity"] + random.normal(0, 8) + doubt * random.normal(0, 10, count)).clip(5, 127)
    heard["onset"] += doubt * random.normal(0, 0.008, count)
    heard["length"] *= np.exp(doubt * random.normal(0, 0.5, count))
    return heard[random.random(count) > 0.15 * doubt * (notes["velocity"] < 60)]


def pair(pianos: studio.Studio, pieces: list[Piece], random: Generator) -> Pair:
    size, piece = (CLIP - 1) * HOP + WINDOW, pieces[random.integers(len(pieces))]
    piano, place = pianos.pick(random), studio.random_room(random)
    other = piano if random.random() < 0.1 else pianos.pick(random)
    if piece.audio and random.random() < 0.5:
        notes, at = studio.passage(random, piece, size / RATE)
        true = studio.recorded(piece.audio, at, size, RATE)
    else:
        notes = studio.varied_passage(random, piece, size / RATE)
        true = studio.in_room(random, studio.played(random, pianos.pianos[piano], notes, size), place)
        true = studio.through_microphone(random, true, RATE, thump=0)
    dry = voices.dry(pianos.pianos[other], as_heard(random, notes, 0.5 * random.random() ** 3), 0, 0, size)
    prior = studio.in_room(random, dry, 0.8 * place + random.normal(0, 0.35, 2))
    prior = with_hiss(_at_unit_level(prior), int(random.integers(2**31)), 0)
    levels = band_levels(power(torch.stack([spectrum(_at_unit_level(true)), spectrum(prior)]))).numpy()
    return Pair(levels[0], levels[1], other)


class Performing(Task):
    rate, decay = 3e-3, 0.02

    def __init__(self, model: Performer, pieces: list[Piece], pianos: studio.Studio, ear: Ear) -> None:
        super().__init__()
        with torch.device("cpu"):
            embeddings = np.stack([library.entries(ear, piano).mean(0) for piano in pianos.pianos])
        self.model, self._embeddings = model, torch.tensor(embeddings)
        self._rows, self._prompt, self._made = (
            (2, 192, 96) if torch.get_default_device().type == "cpu" else (32, 340, 256)
        )
        self._states = model.initial_state(self._rows)
        self._supply = Supply(partial(pair, pianos, split(pieces, "train")), max(self._rows // 2, 4))
        random, held = np.random.default_rng(0), split(pieces, "validation")
        self._held = [pair(pianos, held, random) for _ in range(HELD_OUT)]

    def forward(self) -> Tensor:
        random, rows, size = studio.dice(), self._rows, self._prompt + self._made
        pairs = self._supply.batch(random, rows)
        cuts = [slice(start, start + size) for start in random.integers(CLIP - size, size=rows)]
        pairs = [Pair(true[cut], prior[cut], piano) for (true, prior, piano), cut in zip(pairs, cuts, strict=True)]
        frame = torch.arange(self._prompt)[:, None]
        known = (frame >= torch.rand(rows, 1, 1) ** 3 * (self._prompt - 50)).float()
        time = (2.5 * torch.rand(rows) - 1.5).clamp(min=0)  # mostly 0, from which a take's one step starts
        with mixed_precision():
            states = carried(self._states, torch.rand(rows) < 0.3)
            error, _, self._states = self._errors(
                pairs, known, time, torch.randn(rows, 1, 1).gt(0) | (time > 0)[:, None, None], states
            )
        at_start = (time == 0)[:, None, None]  # there the median is wanted, since the error is heard in decibels
        return torch.where(
            at_start, F.smooth_l1_loss(error, 0 * error, reduction="none", beta=0.2), error.square() / 2
        ).mean()

    def held_out(self) -> dict[str, float]:
        known, start = torch.ones(1, CLIP // 2, 1), torch.zeros(1)
        errors = [self._errors([one], known, start, start, self.model.initial_state(1))[:2] for one in self._held]
        flow, static = (float(torch.cat(part).abs().mean()) for part in zip(*errors, strict=True))
        return {"error over a static match's": flow / static, "dB": flow * SPREAD * 20 / np.log(10)}

    def _errors(
        self, pairs: list[Pair], known: Tensor, time: Tensor, noisy: Tensor, states: list[State]
    ) -> tuple[Tensor, Tensor, list[State]]:
        """Of the flow's velocity after the prompt, and of a static match."""
        true, prior, piano = (torch.tensor(np.stack(part)) for part in zip(*pairs, strict=True))
        retrieved, prompt = self._embeddings[piano], known.shape[1]
        voicing = self.model.voicing(prior[:, :prompt], true[:, :prompt], known)
        end = ((true - prior)[:, prompt:].clamp(-REACH, REACH) - voicing.equaliser[:, None]) / SPREAD
        noise, retrieved = (
            torch.randn_like(end) * noisy,
            F.normalize(retrieved + 0.08 * torch.randn(len(end), QUERY), dim=-1),
        )
        z = torch.lerp(noise, end, time[:, None, None])
        velocity, states = self.model.velocity(z, time, prior[:, prompt:], voicing, retrieved, states)
        return velocity - (end - noise), end, states


def _at_unit_level(audio: Floats) -> Floats:
    return audio / np.float32(rms(audio) + 1e-6)
