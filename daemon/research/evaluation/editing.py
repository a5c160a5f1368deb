"""Makes one PolyEvalPrompts task's audio, by Polyphonia, by one of its ablations, or by a baseline."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from nexttake.bridge.settings import Settings
from nexttake.daemon import models
from nexttake.daemon.audio.arrays import Floats, Frames, excerpt
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.polyphonia import mel, priors, prompts, windows
from nexttake.daemon.polyphonia.backbone import VOCODER_LAG
from nexttake.daemon.polyphonia.cache import Cache
from nexttake.daemon.polyphonia.engine import Engine, Order
from nexttake.daemon.polyphonia.sampler import Method, Sampler
from nexttake.daemon.research.evaluation import baselines
from nexttake.daemon.workers.devices import chosen

# What each changes in the paper's settings.
VARIANTS: dict[str, dict[str, Any]] = {
    "polyphonia": {},
    "swap": {"output": "swap"},
    "no-modulation": {"strength": 0},
    "norm-mask": {"mask": "norm"},
    "unmix-prior": {"prior": "unmix"},
    "dsp-prior": {"prior": "dsp"},
    "linear": {"schedule": "linear"},
    "cosine": {"schedule": "cosine"},
    "mid-block": {"blocks": frozenset({"mid"})},
    "up-blocks": {"blocks": frozenset({"up"})},
    "all-blocks": {"blocks": frozenset({"down", "mid", "up"})},
    "sparse-prompt": {"sparse": True},
}
METHODS = [*VARIANTS, "no-interpolation", *baselines.METHODS, "remix"]


class Task(NamedTuple):
    song: str
    name: str  # such as vocals2violin
    source: str
    target: str
    phrase: str

    @property
    def stem(self) -> str:
        return next((stem for stem in ("vocals", "drums", "bass") if f"{stem}2" in self.name), "other")

    def prompts(self, sparse: bool = False) -> prompts.Prompts:
        if sparse:
            return prompts.build(self.name.rpartition("2")[2].replace("_", " "), False)
        # A few of the published phrases are not in their prompt word for word.
        found = re.search(re.escape(self.phrase), self.target, re.IGNORECASE)
        return prompts.Prompts("", self.target, found.span() if found else (0, len(self.target)))


class Editor:
    def __init__(self, settings: Settings, steps: int) -> None:
        self._settings, self._steps = settings, steps
        self._weights = models.located(models.AUDIOLDM2, settings)
        cache = Cache.of(settings)
        self._engine = Engine(chosen(settings.device, "edit")[0], cache)

    def edit(self, method: str, task: Task, mix: Floats, rate: int) -> Floats:
        """Mono, at the mix's rate and length."""
        torch.manual_seed(0)
        if method in baselines.METHODS:
            return self._plainly(method, task, mix.mean(1), None, rate)
        options = dict(VARIANTS.get(method, {}))
        with self._separated(mix, rate, task, options.pop("prior", "demucs")) as separated:
            stem = separated[:]
        if method == "remix":
            alone = task._replace(source="", target=f"A recording of {task.phrase}.")
            return np.asarray((mix - stem).mean(1) + self._plainly("ddpm", alone, stem.mean(1), None, rate))
        if method == "no-interpolation":
            return self._plainly(method, task, mix.mean(1), stem.mean(1), rate)
        texts, mask, output = (
            task.prompts(options.pop("sparse", False)),
            options.pop("mask", "irm"),
            options.pop("output", "mix"),
        )
        order = Order(texts, Method(self._steps, **options), [0], False, mask, output)
        made = self._engine.edit(mix, stem, rate, order, self._weights, lambda done: None)
        take = np.concatenate([block.tracks[0] for _, block in made])
        return np.asarray(take[:, 0] if output == "mix" else take.mean(1))  # the model's own is mono already

    @contextmanager
    def _separated(self, mix: Floats, rate: int, task: Task, prior: str) -> Iterator[Frames]:
        weights = models.located(models.MODELS[prior], self._settings) if prior in models.MODELS else None
        with self._engine.separate(mix, rate, task.stem, prior, weights, lambda done: None) as stem:
            yield stem

    def _plainly(self, method: str, task: Task, mono: Floats, stem: Floats | None, rate: int) -> Floats:
        """In one window, outside the engine."""
        backbone, gain = self._engine.painter(self._weights).backbone, mel.PEAK / (np.abs(mono).max() + 1e-9)
        size = -(-len(mono) * mel.RATE // (rate * mel.HOP * windows.QUANTUM)) * mel.HOP * windows.QUANTUM

        def heard(audio: Floats) -> torch.Tensor:
            return torch.from_numpy(excerpt(resample(audio * np.float32(gain), rate, mel.RATE), 0, size))

        z, unet, texts = (
            backbone.encode(mel.log_mel(heard(mono))),
            backbone.unet,
            self._engine.encoded(self._weights, task.prompts()),
        )
        if stem is None:
            edit, guidance = baselines.METHODS[method]
            described = self._engine.encoded(self._weights, prompts.Prompts("", task.source, (0, 0))).target
            source = baselines.guided(unet, described, baselines.SOURCE_GUIDANCE)
            z = edit(z, backbone.steps(2 * self._steps), source, baselines.guided(unet, texts.target, guidance))
        else:  # gates of 1 take nothing from the source
            sampler = Sampler(unet, backbone.steps(self._steps), Method(self._steps), unet.context(texts.source))
            inversion = sampler.invert(z, lambda: None)
            guide = priors.guide(priors.ratio_mask(heard(stem), heard(mono - stem))[:-1], z, texts.token_mask)
            guide = guide._replace(gates={size: torch.ones_like(gate) for size, gate in guide.gates.items()})
            *_, z = sampler.edit(inversion.latents[-1:], inversion, unet.context(texts.target), guide)
        audio = backbone.vocode(backbone.decode(z[0])).numpy()[VOCODER_LAG:]
        return excerpt(resample(audio / np.float32(gain), mel.RATE, rate), 0, len(mono))
