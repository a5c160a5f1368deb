"""Edits one window: its inversion, and from that each take's mel spectrogram."""

import hashlib
import math
from collections.abc import Callable
from typing import IO, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from nexttake.daemon import chance
from nexttake.daemon.audio.arrays import rise
from nexttake.daemon.crew import Progress
from nexttake.daemon.polyphonia import mel, priors
from nexttake.daemon.polyphonia.backbone import DOWNSAMPLING, Backbone
from nexttake.daemon.polyphonia.cache import Cache
from nexttake.daemon.polyphonia.sampler import Inversion, Method, Sampler
from nexttake.daemon.polyphonia.text import Encoded
from nexttake.daemon.polyphonia.windows import OVERLAP

VARIATION = 0.3  # the share, in amplitude, of a take's starting latent that is its seed's noise
SHARED = OVERLAP // DOWNSAMPLING
FADE = torch.from_numpy(rise(OVERLAP))[:, None]
GPU_BATCH = 4  # takes; on a CPU, one already fills the cores

# By take: its `mel`, and at each end that is to lead a neighbour, the latent after every step, as `head` and `tail`.
Painted = dict[str, Tensor]


class Brief(NamedTuple):
    encoded: Encoded
    method: Method
    normalised_mask: bool
    source_prompt: str


class Patch(NamedTuple):
    """All that is needed to paint a window, on any machine."""

    brief: Brief
    start: int
    heard: tuple[Tensor, Tensor, Tensor | None]
    seeds: list[int]
    follows: Painted  # the courses that its `head` and `tail` are held to
    leads: bool


def varied(z: Tensor, seed: int, start: int) -> Tensor:
    """Seed 0 is the method's own result. The noise is keyed on time, so overlapping windows share it."""
    if not seed:
        return z
    _, channels, frames, bands = z.shape
    noise = chance.normal(seed, chance.Purpose.VARIATION, start // DOWNSAMPLING * channels * bands, z.numel())
    shaped = torch.from_numpy(noise).view(frames, channels, bands).transpose(0, 1).to(z.device)
    return math.sqrt(1 - VARIATION**2) * z + VARIATION * shaped


def joined(takes: list[Painted]) -> Painted:
    return {key: torch.cat([painted[key] for painted in takes]) for key in takes[0]}


class Painter:
    def __init__(self, backbone: Backbone, cache: Cache, identity: object) -> None:
        """`identity` is of the weights and the arithmetic."""
        self.backbone, self._cache, self._identity = backbone, cache, identity
        self._latest: dict[object, Inversion] = {}  # with its records, which are too large for the disk
        self.batch = GPU_BATCH if backbone.device.type == "cuda" else 1

    def paint(self, patch: Patch, progress: Progress) -> Painted:
        backbone, brief, (given, stem, rest), rows = self.backbone, patch.brief, patch.heard, 0.0

        def advance(more: float) -> None:
            nonlocal rows
            rows += more
            progress(min(rows / (brief.method.steps * (1 + 2 * len(patch.seeds))), 1))

        source, target = backbone.unet.context(brief.encoded.source), backbone.unet.context(brief.encoded.target)
        sampler = Sampler(backbone.unet, backbone.steps(brief.method.steps), brief.method, source)
        inversion = self._inverted(sampler, given, brief, advance)
        mask = priors.normalised_mask(stem) if brief.normalised_mask else priors.ratio_mask(stem, rest)
        guide = priors.guide(mask[:-1], inversion.latents, brief.encoded.token_mask)
        starts = torch.cat([varied(inversion.latents[-1:], seed, patch.start) for seed in patch.seeds])
        fade = FADE[::DOWNSAMPLING].to(starts.device)
        ends = {"head": (slice(SHARED), 1 - fade), "tail": (slice(-SHARED, None), 1 - fade.flip(0))}
        follows = {end: course.to(starts.device) for end, course in patch.follows.items()}

        def edit(takes: slice) -> Painted:
            courses: dict[str, list[Tensor]] = {end: [] for end in ends if patch.leads}
            for step, z in enumerate(sampler.edit(starts[takes], inversion, target, guide)):
                for end, course in follows.items():  # following a neighbour's own course carries its timbre over
                    z[:, :, ends[end][0]].lerp_(course[takes, step], ends[end][1])
                for end, latents in courses.items():
                    latents.append(z[:, :, ends[end][0]].clone())
                advance(2 * len(z))
            spectra = torch.stack([backbone.decode(latent) for latent in z])
            return {"mel": spectra} | {end: torch.stack(latents, 1).cpu() for end, latents in courses.items()}

        return joined(self._in_batches(edit, len(starts)))

    def _in_batches(self, edit: Callable[[slice], Painted], takes: int) -> list[Painted]:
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
        return results

    def _inverted(self, sampler: Sampler, audio: Tensor, brief: Brief, advance: Callable[[float], None]) -> Inversion:
        key = (
            hashlib.sha256(audio.numpy().tobytes()).hexdigest(),
            self._identity,
            brief.source_prompt,
            brief.method.steps,
        )
        recorded, left = (key, brief.method.blocks), brief.method.steps

        def stepped() -> None:
            nonlocal left
            left -= 1
            advance(1)

        def invert(file: IO[bytes]) -> None:
            self._latest[recorded] = sampler.invert(self.backbone.encode(mel.log_mel(audio)), stepped)
            file.write(safetensors.torch.save({"latents": self._latest[recorded].latents.contiguous().cpu()}))

        if recorded not in self._latest:
            self._latest.clear()
            with self._cache.open(key, invert) as file:
                latents = safetensors.torch.load(file.read())["latents"].to(self.backbone.device)
            self._latest.setdefault(recorded, Inversion(latents, {}))
        advance(left)
        return self._latest[recorded]
