"""Polyphonia's measures, most of them through CLAP."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from nnAudio.features import CQT2010
from torch import Tensor
from torchmetrics.image.fid import _compute_fid
from torchmetrics.image.kid import poly_mmd
from transformers import AutoTokenizer, ClapFeatureExtractor, ClapModel

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.audio.resample import resample

WINDOW, STEP, CQT_RATE = 10, 9, 16_000  # seconds


class Impression(NamedTuple):
    embeddings: Tensor  # window, width
    stages: list[Tensor]  # each: window, token, channel


class Clap:
    def __init__(self, source: str) -> None:
        """From a hub id or a folder."""
        try:
            self._model: Any = ClapModel.from_pretrained(source).eval()
            self._features: Any = ClapFeatureExtractor.from_pretrained(source)
            self._tokens: Any = AutoTokenizer.from_pretrained(source)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0][:200]
            raise NexttakeError(
                f"Cannot load CLAP from {source} ({cause}); name a folder that has it.", "failed"
            ) from None

    def hear(self, mono: Floats, rate: int) -> Impression:
        own, stages = self._features.sampling_rate, list[Tensor]()
        audio = resample(mono, rate, own)
        windows = [audio[start : start + WINDOW * own] for start in range(0, max(len(audio) - own, 1), STEP * own)]
        heard = self._features(windows, sampling_rate=own, return_tensors="pt")
        layers = self._model.audio_model.audio_encoder.layers
        hooks = [layer.register_forward_hook(lambda _, __, out: stages.append(out[0])) for layer in layers]
        pooled = self._model.audio_model(**heard).pooler_output
        for hook in hooks:
            hook.remove()
        return Impression(F.normalize(self._model.audio_projection(pooled), dim=-1), stages)

    def score(self, heard: Impression, text: str) -> float:
        said = self._model.text_model(
            **self._tokens(text, truncation=True, return_tensors="pt", return_token_type_ids=False)
        )
        return float(F.cosine_similarity(heard.embeddings, self._model.text_projection(said.pooler_output)).mean())


def lpaps(edited: Impression, source: Impression) -> float:
    pairs = zip(edited.stages, source.stages, strict=True)
    return float(sum((F.normalize(a, dim=1) - F.normalize(b, dim=1)).square().sum(1).mean() for a, b in pairs))


@cache
def _cqt() -> Any:
    return CQT2010(CQT_RATE, n_bins=128, bins_per_octave=24, verbose=False)


def cqt1_pcc(edited: Floats, source: Floats, rate: int) -> float:
    """Of the strongest bin's index in each frame; 0 if either never moves."""
    tops = _cqt()(torch.tensor(np.stack([resample(x, rate, CQT_RATE) for x in (edited, source)]))).argmax(1)
    return float(torch.corrcoef(tops.float())[0, 1].nan_to_num())


def fad(made: Tensor, real: Tensor) -> float:
    return float(_compute_fid(*(part for x in (made.double(), real.double()) for part in (x.mean(0), x.T.cov()))))


def kad(made: Tensor, real: Tensor) -> float:
    """The unbiased squared MMD, with the kernel (x.y + 1) ** 3: the embeddings have unit length."""
    return float(poly_mmd(made.double(), real.double(), gamma=1.0))


def balance(first: Floats, second: Floats) -> Floats:
    """ASB and AMB: the harmonic mean of two scores, each scaled from the worst to the best of the compared methods."""
    a, b = ((x - x.min()) / (np.ptp(x) or 1) for x in (first, second))
    return np.asarray(2 * a * b / (a + b + 1e-12))
