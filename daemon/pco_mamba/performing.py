"""The performer as a stream: the prior in, the prompt's own piano out, by overlap-add."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nexttake.daemon import chance
from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.pco_mamba.networks import performer
from nexttake.daemon.pco_mamba.networks.performer import BANDS, HISS, HOP, WINDOW, Performer, Voicing
from nexttake.daemon.pco_mamba.networks.ssm import State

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


class Hands(NamedTuple):
    seed: int
    frames: int
    history: Floats  # the prior's last LATENCY samples
    states: list[list[State]]  # for each step of the ODE
    overlap: Tensor  # channel, OVERLAP - 1, HOP


def spectrum(audio: Floats) -> Tensor:
    """... samples -> ... frames, bins. Frame t covers the WINDOW samples from t * HOP."""
    frames: Tensor = torch.fft.rfft(torch.from_numpy(audio).unfold(-1, WINDOW, HOP) * (HANN / WINDOW**0.5))
    return frames


def with_hiss(prior: Floats, seed: int, start: int) -> Floats:
    noise = chance.uniform(seed, chance.Purpose.HISS, start, len(prior)).astype(np.float32)
    return prior + (noise - np.float32(0.5)) * np.float32(HISS * 12**0.5)


def mean_filter(tone: Tone) -> Tensor:
    """channel x bin: the image, and the flow's mean gains with their minimum phase."""
    return performer.minimum_phase(performer.band_weights() @ tone.mean_transfer).exp() * tone.image


def without_flow(tone: Tone) -> Tone:
    return Tone(None, torch.empty(0), mean_filter(tone))


class Performing:
    def __init__(self, model: Performer) -> None:
        self._model, self._device = model, model.band.device
        causal = performer.minimum_phase(performer.band_weights().T).to(self._device)
        self._magnitude, self._phase = causal.real.contiguous(), causal.imag.contiguous()

    def levels(self, frames: Tensor) -> Tensor:
        return self._model.levels(frames[None].to(self._device))

    def tone(self, prior: Tensor, prompt: Tensor, retrieved: Floats, image: Tensor) -> Tone:
        """From the spectra of a prompt and of its own notes' prior, each at unit level."""
        prior, prompt = self.levels(prior), self.levels(prompt)
        voicing = self._model.voicing(prior, prompt, prior.new_ones(1, prior.shape[1], 1))
        tone = Tone(voicing, torch.from_numpy(retrieved)[None].to(self._device), image)
        # The flow is right in decibels on average, which leaves it short of power. A rehearsal shows by how much.
        rehearsed = prior + self._transfer(self.start(tone, 0), tone, prior)[0]
        wanted, given = ((2 * levels[0]).exp().mean(0).cpu() for levels in (prompt, rehearsed))
        weights = performer.band_weights()
        shares = image.abs().square() @ weights + 1e-30  # of each band, in each channel
        overall = (shares @ wanted / (shares @ given))[:, None]
        # Above the highest key a band is mostly noise, which must not be lifted with the notes: each has its own gain.
        above_keys = ((torch.arange(BANDS) - TOP_KEY_BAND) / 4).clamp(0, 1)
        log_gain = torch.lerp(overall.log(), (wanted / given).log().clamp(-2, 2), above_keys) / 2
        mean_transfer = (given / (2 * prior[0]).exp().mean(0).cpu()).log() / 2
        return tone._replace(image=image * (log_gain @ weights.T).exp(), mean_transfer=mean_transfer)

    def start(self, tone: Tone, seed: int) -> Hands:
        states = [self._model.initial_state(1) for _ in range(STEPS if tone.voicing else 0)]
        return Hands(seed, 0, np.zeros(LATENCY, np.float32), states, torch.zeros(len(tone.image), OVERLAP - 1, HOP))

    def perform(self, hands: Hands, tone: Tone, prior: Floats) -> tuple[Floats, Hands]:
        """A whole number of hops in, as many samples x channels out."""
        count, states = len(prior) // HOP, hands.states
        if tone.voicing:
            prior = with_hiss(prior, hands.seed, hands.frames * HOP)
        prior = np.concatenate([hands.history, prior])
        frames = spectrum(prior)
        if tone.voicing:
            transfer, states = self._transfer(hands, tone, self.levels(frames))
            gain, phase = (transfer[0] @ self._magnitude).exp(), transfer[0] @ self._phase
            frames = frames * torch.complex(gain * phase.cos(), gain * phase.sin()).cpu()
        grains = torch.fft.irfft(frames * tone.image[:, None]).view(-1, count, OVERLAP, HOP)
        out = torch.cat([hands.overlap, torch.zeros(len(grains), count, HOP)], 1)
        for i, window in enumerate(SYNTHESIS.view(OVERLAP, HOP)):
            out[:, i : i + count].addcmul_(grains[:, :, i], window)
        audio = out[:, :count].flatten(1).T.contiguous().numpy()
        return audio, Hands(hands.seed, hands.frames + count, prior[-LATENCY:], states, out[:, count:].clone())

    def _transfer(self, hands: Hands, tone: Tone, levels: Tensor) -> tuple[Tensor, list[list[State]]]:
        assert tone.voicing
        return self._model.transfer(torch.zeros_like(levels), levels, tone.voicing, tone.retrieved, hands.states)
