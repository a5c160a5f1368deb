"""How well a new part follows the old stem's melody: the correlation of their chroma, frame by frame."""

import torch
import torch.nn.functional as F
from torch import Tensor

from nexttake.daemon.polyphonia.mel import RATE

WINDOW, HOP = 4096, 1000
_HERTZ = torch.fft.rfftfreq(WINDOW, 1 / RATE).clamp(min=1)
_CLASSES = F.one_hot((12 * (_HERTZ / 440).log2()).round().long() % 12) * ((_HERTZ > 55) & (_HERTZ < 4200))[:, None]


def _chroma(audio: Tensor) -> Tensor:
    frames = torch.stft(audio, WINDOW, HOP, window=torch.hann_window(WINDOW), pad_mode="constant", return_complex=True)
    return torch.matmul(frames[:, :-1].abs().square().T, _CLASSES.float())


def agreement(part: Tensor, stem: Tensor) -> tuple[float, float]:
    """Both mono at the model's rate. A sum of correlations weighted by the stem's level, and the weights' sum."""
    new, old = _chroma(part), _chroma(stem)
    weight = old.sum(1).sqrt()
    new, old = (F.normalize(x - x.mean(1, keepdim=True), dim=1, eps=1e-30) for x in (new, old))
    return float((new * old).sum(1) @ weight), float(weight.sum())
