"""Edits a source window by window, into one continuous mel spectrogram for each take."""

import hashlib
import math
from collections.abc import Callable
from typing import IO, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from nexttake.daemon import chance
from nexttake.daemon.audio.arrays import rise
from nexttake.daemon.audio.tape import Tape
from nexttake.daemon.polyphonia import mel, priors
from nexttake.daemon.polyphonia.attention import Context
from nexttake.daemon.polyphonia.backbone import DOWNSAMPLING, Backbone
from nexttake.daemon.polyphonia.cache import Cache
from nexttake.daemon.polyphonia.sampler import Inversion, Method, Sampler
from nexttake.daemon.polyphonia.source import Source
from nexttake.daemon.polyphonia.text import Encoded
from nexttake.daemon.polyphonia.windows import OVERLAP, Window

VARIATION = 0.3  # the share, in amplitude, of a take's starting latent that is its seed's noise
SHARED = OVERLAP // DOWNSAMPLING
FADE = torch.from_numpy(rise(OVERLAP))[:, None]
GPU_BATCH = 4  # takes; on a CPU, one already fills the cores

# Told of work done, in UNet rows of one mel frame.
Advance = Callable[[float], None]


class Brief(NamedTuple):
    encoded: Encoded
    method: Method
    normalised_mask: bool
    seeds: list[int]
    identity: object  # of all but the audio that decides an inversion


def varied(z: Tensor, seed: int, start: int) -> Tensor:
    """Seed 0 is the method's own result. The noise is keyed on time, so overlapping windows share it."""
    if not seed:
        return z
    _, channels, frames, bands = z.shape
    noise = chance.normal(seed, chance.Purpose.VARIATION, start // DOWNSAMPLING * channels * bands, z.numel())
    shaped = torch.from_numpy(noise).view(frames, channels, bands).transpose(0, 1).to(z.device)
    return math.sqrt(1 - VARIATION**2) * z + VARIATION * shaped


class Painter:
    def __init__(self, backbone: Backbone, cache: Cache) -> None:
        self._backbone, self._cache = backbone, cache
        self._latest: dict[object, Inversion] = {}  # with its records, which are too large for the disk
        self.batch = GPU_BATCH if backbone.device.type == "cuda" else 1

    def paint(self, source: Source, windows: list[Window], brief: Brief, mels: list[Tape], advance: Advance) -> None:
        backbone, steps = self._backbone, self._backbone.steps(brief.method.steps)
        sampler = Sampler(backbone.unet, steps, brief.method, backbone.unet.context(brief.encoded.source))
        target, trails, tails = backbone.unet.context(brief.encoded.target), torch.empty(0), list[Tensor]()
        for window, following in zip(windows, [*windows[1:], None], strict=True):
            latents, trails = self._edit(sampler, target, source, window, brief, trails, advance)
            spectra = [backbone.decode(latent) for latent in latents]
            for i, (tape, spectrum) in enumerate(zip(mels, spectra, strict=True)):
                if window.joined:
                    spectrum[:OVERLAP] = torch.lerp(tails[i], spectrum[:OVERLAP], FADE)
                tape.append(np.full((window.start - tape.shape[0], mel.BANDS), math.log(mel.FLOOR)))
                tape.append(spectrum[: -OVERLAP if following and following.joined else None].numpy())
            tails = [spectrum[-OVERLAP:] for spectrum in spectra]

    def _edit(
        self,
        sampler: Sampler,
        target: Context,
        source: Source,
        window: Window,
        brief: Brief,
        trails: Tensor,
        advance: Advance,
    ) -> tuple[Tensor, Tensor]:
        """The takes' edited latents, and their trails: their last frames after each step, for the next window."""
        given, stem, rest = source.heard(window.start * mel.HOP, (window.start + window.size) * mel.HOP)
        inversion = self._inverted(sampler, given, brief, lambda rows: advance(rows * window.size))
        mask = priors.normalised_mask(stem) if brief.normalised_mask else priors.ratio_mask(stem, rest)
        guide = priors.guide(mask[:-1], inversion.latents, brief.encoded.token_mask)
        starts = torch.cat([varied(inversion.latents[-1:], seed, window.start) for seed in brief.seeds])
        hold = 1 - FADE[::DOWNSAMPLING].to(starts.device)

        def edit(takes: slice) -> tuple[Tensor, Tensor]:
            trail = []
            for step, z in enumerate(sampler.edit(starts[takes], inversion, target, guide)):
                if window.joined:  # following the last window's own course carries its timbre on
                    z[:, :, :SHARED].lerp_(trails[takes, step], hold)
                trail.append(z[:, :, -SHARED:].clone())
                advance(2 * len(z) * window.size)
            return z, torch.stack(trail, 1)

        return self._in_batches(edit, len(starts))

    def _in_batches(self, edit: Callable[[slice], tuple[Tensor, Tensor]], takes: int) -> tuple[Tensor, Tensor]:
        results, done = [], 0
        while done < takes:
            try:
                results.append(edit(slice(done, done + self.batch)))
                done += self.batch
            except torch.OutOfMemoryError:
                if min(self.batch, takes - done) > 1:
                    self.batch = min(self.batch, takes - done) // 2
                elif any(inversion.records for inversion in self._latest.values()):
                    for inversion in self._latest.values():
                        inversion.records.clear()
                else:
                    raise
        latents, trails = zip(*results, strict=True)
        return torch.cat(latents), torch.cat(trails)

    def _inverted(self, sampler: Sampler, audio: Tensor, brief: Brief, advance: Advance) -> Inversion:
        key = (hashlib.sha256(audio.numpy().tobytes()).hexdigest(), brief.identity, brief.method.steps)
        recorded, left = (key, brief.method.blocks), brief.method.steps

        def stepped() -> None:
            nonlocal left
            left -= 1
            advance(1)

        def invert(file: IO[bytes]) -> None:
            self._latest[recorded] = sampler.invert(self._backbone.encode(mel.log_mel(audio)), stepped)
            file.write(safetensors.torch.save({"latents": self._latest[recorded].latents.contiguous().cpu()}))

        if recorded not in self._latest:
            self._latest.clear()
            with self._cache.open(key, invert) as file:
                latents = safetensors.torch.load(file.read())["latents"].to(self._backbone.device)
            self._latest.setdefault(recorded, Inversion(latents, {}))
        advance(left)
        return self._latest[recorded]
