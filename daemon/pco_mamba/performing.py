"""The performer as a stream: the prior in, the prompt's own piano out, by overlap-add."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from nexttake.daemon import chance
from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.pco_mamba.networks import performer
from nexttake.daemon.pco_mamba.networks.performer import BANDS, HISS, HOP, WINDOW, Performer, Voicing
from nexttake.daemon.pco_mamba.networks.ssm import State
from nexttake.daemon.pco_mamba.recollection import Recollection, fitted, recalled

OVERLAP = WINDOW // HOP
LATENCY = WINDOW - HOP  # samples by which the output follows the prior
STEPS = 1  # of the ODE. One gives the expected sound; with today's weights, more come no closer to a real piano's
TOP_KEY_BAND = 30
HANN = torch.hann_window(WINDOW)
SYNTHESIS = HANN * WINDOW**0.5 * HOP / HANN.square().sum()


class Tone(NamedTuple):
    """What turns the prior, at unit level, into the recording's sound."""

    voicing: Voicing | None  # with none there is no flow, and the prior sounds as it is
    retrieved: Tensor
    image: Tensor  # channel x bin, with the recording's level
    mean_transfer: Tensor = torch.zeros(BANDS)  # what the flow does on the whole, in nepers
    recollection: Recollection | None = None


class Hands(NamedTuple):
    seed: int
    frames: int
    history: Floats  # the prior's last LATENCY samples
    states: list[list[State]]  # for each step of the ODE
    overlap: Tensor  # channel, OVERLAP - 1, HOP


def spectrum(audio: Floats, device: torch.device = HANN.device) -> Tensor:
    """... samples -> ... frames, bins. Frame t covers the WINDOW samples from t * HOP."""
    frames = torch.from_numpy(audio).to(device).unfold(-1, WINDOW, HOP)
    spectra: Tensor = torch.fft.rfft(frames * (HANN / WINDOW**0.5).to(device))
    return spectra


def with_hiss(prior: Floats, seed: int, start: int) -> Floats:
    noise = chance.uniform(seed, chance.Purpose.HISS, start, len(prior)).astype(np.float32)
    return prior + (noise - np.float32(0.5)) * np.float32(HISS * 12**0.5)


def mean_filter(tone: Tone) -> Tensor:
    """channel x bin: the image, and the flow's mean gains with their minimum phase."""
    return performer.minimum_phase(performer.band_weights() @ tone.mean_transfer).exp() * tone.image


def without_flow(tone: Tone) -> Tone:
    return Tone(None, torch.empty(0), mean_filter(tone))


class Performing:
    def __init__(self, model: Performer, steps: int = STEPS, recollects: bool = True) -> None:
        self._model, self._device, self._steps, self._recollects = model, model.band.device, steps, recollects
        causal = performer.minimum_phase(performer.band_weights().T).to(self._device)
        self._magnitude, self._phase = causal.real.contiguous(), causal.imag.contiguous()

    def variant(self, steps: int, recollects: bool) -> "Performing":
        """With neither, it is a static equaliser."""
        return Performing(self._model, steps, recollects)

    def measured(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """A spectrum's power and levels, each frames first."""
        power = performer.power(frames.to(self._device))
        return power, performer.band_levels(power)

    def tone(self, prior: Tensor, prompt: Tensor, retrieved: Floats, image: Tensor) -> Tone:
        """From the spectra of a prompt and of its own notes' prior, each at unit level."""
        (power, prior), (_, prompt) = self.measured(prior), self.measured(prompt)
        voicing = self._model.voicing(prior[None], prompt[None], prior.new_ones(1, len(prior), 1))
        tone = Tone(voicing, torch.from_numpy(retrieved)[None].to(self._device), image)
        transfer, _ = self.transfer(self.start(tone, 0), tone, power, prior)
        memory = fitted(power, prior, transfer, prompt) if self._recollects else None
        # The gains are right in decibels on average, which leaves them short of power. A rehearsal shows by how much.
        rehearsed = prior + transfer + (recalled(memory, power, prior, transfer) if memory else 0)
        wanted, given = ((2 * levels).exp().mean(0).cpu() for levels in (prompt, rehearsed))
        weights = performer.band_weights()
        shares = image.abs().square() @ weights + 1e-30  # of each band, in each channel
        overall = (shares @ wanted / (shares @ given))[:, None]
        # Above the highest key a band is mostly noise, which must not be lifted with the notes: each has its own gain.
        above_keys = ((torch.arange(BANDS) - TOP_KEY_BAND) / 4).clamp(0, 1)
        log_gain = torch.lerp(overall.log(), (wanted / given).log().clamp(-2, 2), above_keys) / 2
        mean_transfer = (given / (2 * prior).exp().mean(0).cpu()).log() / 2
        return tone._replace(
            image=image * (log_gain @ weights.T).exp(), mean_transfer=mean_transfer, recollection=memory
        )

    def start(self, tone: Tone, seed: int) -> Hands:
        states = [self._model.initial_state(1) for _ in range(self._steps if tone.voicing else 0)]
        return Hands(seed, 0, np.zeros(LATENCY, np.float32), states, torch.zeros(len(tone.image), OVERLAP - 1, HOP))

    def perform(self, hands: Hands, tone: Tone, prior: Floats) -> tuple[Floats, Hands]:
        """A whole number of hops in, as many samples x channels out."""
        count, states = len(prior) // HOP, hands.states
        if tone.voicing:
            prior = with_hiss(prior, hands.seed, hands.frames * HOP)
        prior = np.concatenate([hands.history, prior])
        frames = spectrum(prior, self._device)
        if tone.voicing:
            transfer, states = self.transfer(hands, tone, *self.measured(frames))
            gain, phase = (transfer @ self._magnitude).exp(), transfer @ self._phase
            frames = frames * torch.complex(gain * phase.cos(), gain * phase.sin())
        grains = torch.fft.irfft(frames * tone.image[:, None].to(self._device)).view(-1, count, OVERLAP, HOP)
        out = F.pad(hands.overlap.to(self._device), (0, 0, 0, count))
        for i, window in enumerate(SYNTHESIS.view(OVERLAP, HOP).to(self._device)):
            out[:, i : i + count].addcmul_(grains[:, :, i], window)
        audio = out[:, :count].flatten(1).T.contiguous().cpu().numpy()
        return audio, Hands(hands.seed, hands.frames + count, prior[-LATENCY:], states, out[:, count:].clone())

    def transfer(self, hands: Hands, tone: Tone, power: Tensor, levels: Tensor) -> tuple[Tensor, list[list[State]]]:
        """frame x band gains in nepers."""
        assert tone.voicing
        start = torch.zeros_like(levels)[None]
        gains, states = self._model.transfer(start, levels[None], tone.voicing, tone.retrieved, hands.states)
        return gains[0] + (recalled(tone.recollection, power, levels, gains[0]) if tone.recollection else 0), states
