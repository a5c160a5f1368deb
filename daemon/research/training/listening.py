"""The listener's task: onsets, sounding keys and velocities, and which piano in what room."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn

from nexttake.daemon.audio.arrays import Floats, excerpt
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY, Notes
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba.hearing import ONSET_THRESHOLD
from nexttake.daemon.pco_mamba.networks import performer
from nexttake.daemon.pco_mamba.networks.listener import (
    CONTEXT,
    DELAY,
    HOP,
    QUERY,
    RATE,
    WINDOW,
    Listener,
    log_frequency_bank,
)
from nexttake.daemon.pco_mamba.networks.ssm import State
from nexttake.daemon.research.training import studio
from nexttake.daemon.research.training.corpus import Piece, split
from nexttake.daemon.research.training.fitting import Task, carried, mixed_precision
from nexttake.daemon.research.training.supply import Supply

PRE_ROLL = RATE  # rendered and dropped, so that the room already rings
SETTLING = 3  # frames after a cut that do not count
HELD_OUT, HELD_FRAMES = 16, 192


class Clip(NamedTuple):
    audio: Floats
    labels: Floats  # onset triangles, sounding flags and velocities: 3, frame, key
    piano: int  # -1 for a real recording, whose room is unknown too
    room: Floats


def labels(notes: Notes, frames: int, start: float, stop: float) -> Floats:
    """For a clip that is audible from `start` to `stop` seconds."""
    at, onset = (PRE_ROLL + CONTEXT + (np.arange(frames) - DELAY) * HOP) / RATE, notes["onset"][:, None]
    peak = (1 - np.abs(at - onset) * RATE / (2 * HOP)).clip(min=0) * (onset > start - 0.02) * (onset < stop - 0.01)
    sounding = (at >= np.maximum(onset, start)) & (at <= np.minimum(onset + notes["length"][:, None], stop))
    rolls = np.zeros((KEYS, 3, frames), np.float32)
    values = np.stack([peak, sounding, (peak > 0) * notes["velocity"][:, None] / 128], 1)
    np.maximum.at(rolls, notes["pitch"] - LOWEST_KEY, values)
    return rolls.transpose(1, 2, 0)


def clip(pianos: studio.Studio, pieces: list[Piece], frames: int, random: Generator) -> Clip:
    size, piece = PRE_ROLL + CONTEXT + (frames - 1) * HOP + WINDOW // 2, pieces[random.integers(len(pieces))]
    piano, place = pianos.pick(random), studio.random_room(random)
    if piece.audio and random.random() < 0.5:
        notes, at = studio.passage(random, piece, size / RATE)
        audio, piano = studio.recorded(piece.audio, at, size, RATE), -1
    else:
        notes = studio.varied_passage(random, piece, size / RATE)
        dry = studio.played(random, pianos.pianos[piano], notes, size * performer.RATE // RATE)
        audio = excerpt(resample(studio.in_room(random, dry, place), performer.RATE, RATE), 0, size)
        audio = studio.with_action(random, studio.smeared(random, audio, RATE), notes, RATE)
    # Regions are cut out of longer recordings, so clips may start and stop in mid-note.
    clock = np.arange(PRE_ROLL, size) / RATE
    start, stop = (
        clock[CONTEXT * (random.random() < 0.4)],
        clock[-1] - random.random() if random.random() < 0.25 else 99,
    )
    audio = studio.through_microphone(random, audio[PRE_ROLL:], RATE) * ((clock >= start) & (clock < stop))
    return Clip(audio, labels(notes, frames, start, stop), piano, place.astype(np.float32))


class Listening(Task):
    rate, decay = 3e-3, 0.02

    def __init__(self, model: Listener, pieces: list[Piece], pianos: studio.Studio) -> None:
        super().__init__()
        self.model, self.identify = model, nn.Linear(QUERY, len(pianos.pianos), bias=False)
        self._rows, frames, uses = (2, 64, 1) if torch.get_default_device().type == "cpu" else (24, 256, 4)
        self._supply = Supply(partial(clip, pianos, split(pieces, "train"), frames), uses)
        self._bank, self._states = log_frequency_bank(), model.initial_state(self._rows)
        random, held = np.random.default_rng(0), split(pieces, "validation")
        self._held = [clip(pianos, held, HELD_FRAMES, random) for _ in range(HELD_OUT)]

    def speed_up(self) -> None:
        super().speed_up()
        self.model.encode, self.model.decode = (
            torch.compile(f, dynamic=False) for f in (self.model.encode, self.model.decode)
        )

    def forward(self) -> Tensor:
        clips = self._supply.batch(studio.dice(), self._rows)
        with mixed_precision():
            losses, _, self._states = self._losses(clips, carried(self._states, torch.rand(self._rows) < 0.6))
        return losses.sum()

    def held_out(self) -> dict[str, float]:
        losses, counts, _ = zip(*(self._losses([one], self.model.initial_state(1)) for one in self._held), strict=True)
        hits, said, true = torch.stack(counts).sum(0).tolist()
        return {
            "note loss": float(torch.stack(losses)[:, :3].sum(1).mean()),
            "onset F1": 2 * hits / max(said + true, 1),
        }

    def _losses(self, clips: list[Clip], states: list[State]) -> tuple[Tensor, Tensor, list[State]]:
        """Also the numbers of right, reported and true onsets."""
        audio, rolls, piano, place = (torch.tensor(np.stack(part)) for part in zip(*clips, strict=True))
        heard, states = self.model(audio, self._bank, states)
        (onset, sounding, velocity), is_known = rolls.unbind(1), piano >= 0
        query, guess = self.model.describe(heard.colour.float().mean(1))
        likeness = 12 * query @ F.normalize(self.identify.weight, dim=-1).T
        losses = [
            20 * F.binary_cross_entropy_with_logits(heard.onset[:, SETTLING:], onset[:, SETTLING:]),
            3 * F.binary_cross_entropy_with_logits(heard.sounding[:, SETTLING:], sounding[:, SETTLING:]),
            3 * ((heard.velocity - velocity).square() * onset).sum() / (onset.sum() + 1),
            0.004 * F.cross_entropy(likeness.float(), piano, ignore_index=-1, reduction="none").mean(),
            0.02 * ((guess - place).square() * is_known[:, None]).mean(),
        ]
        is_peak = heard.onset >= F.max_pool2d(heard.onset.detach(), (3, 1), 1, (1, 0))
        found = is_peak & (heard.onset.sigmoid() > ONSET_THRESHOLD)
        counts = torch.stack([(found & (onset > 0)).sum(), found.sum(), (onset > 0.75).sum()])
        return torch.stack(losses), counts, states
