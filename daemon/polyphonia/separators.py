"""Estimates of one stem of a mix: HT-Demucs, Open-Unmix, or the paper's naive signal processing."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import Floats, Frames, excerpt, rise
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.models import UNMIX_FILES
from nexttake.daemon.polyphonia.loading import damaged

RATE = 44_100
PIECE, OVERLAP = 7.75, 1.75  # seconds; HT-Demucs takes 7.8 at a time

# Stereo at RATE with unit deviation, channels first, and a stem's name -> that stem.
Separator = Callable[[Tensor, str], Tensor]


def demucs(folder: Path, device: torch.device) -> Separator:
    from demucs.apply import apply_model
    from demucs.hf import load_safetensors_model

    path = min(folder.glob("*.safetensors"))
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        # Demucs imports and calls whatever class the metadata names.
        if metadata.get("klass") != "demucs.htdemucs.HTDemucs" or "structure" in metadata:
            raise ValueError("it is not an HT-Demucs model")
        model: Any = load_safetensors_model(path).eval().requires_grad_(False).to(device)
    except Exception as error:
        raise damaged(path, error) from error

    def separate(stereo: Tensor, stem: str) -> Tensor:
        stems: Tensor = apply_model(model, stereo[None].to(device), shifts=0)
        return stems[0, model.sources.index(stem)].cpu()

    return separate


def open_unmix(folder: Path, device: torch.device) -> Separator:
    # openunmix imports torchaudio, whose PyPI build fails beside a CPU-only torch, but does not use it to separate.
    stand_in = sys.modules.setdefault("torchaudio", ModuleType("torchaudio"))
    try:
        import openunmix
    except ImportError:
        raise NexttakeError("The unmix prior needs a package; run `pip install openunmix`.", "failed") from None
    finally:
        if stand_in.__spec__ is None:
            del sys.modules["torchaudio"]
    stems = [name.partition("-")[0] for name in UNMIX_FILES]
    model = openunmix.umxhq(stems, pretrained=False)
    for stem, name in zip(stems, UNMIX_FILES, strict=True):
        network = model.target_models[stem]
        try:  # the published files also hold an STFT window, which the network no longer has
            stored = torch.load(folder / name, "cpu", weights_only=True)
            network.load_state_dict({key: stored[key] for key in network.state_dict()})
        except Exception as error:
            raise damaged(folder / name, error) from error
    model.eval().requires_grad_(False).to(device)

    def separate(stereo: Tensor, stem: str) -> Tensor:
        level = 0.1  # it learned from mixes at their own level
        out: Tensor = model(level * F.pad(stereo, (0, 4096))[None].to(device))[0, stems.index(stem)]
        return out[:, : stereo.shape[1]].cpu() / level

    return separate


def naive(stereo: Tensor, stem: str) -> Tensor:
    """Appendix C.1: median-filter HPSS with a margin of 3, then a fourth-order Butterworth split at 300 Hz."""
    size, hop, span, margin = 2048, 512, 31, 3
    window = torch.hann_window(size)
    spectrum = torch.stft(stereo, size, hop, window=window, pad_mode="constant", return_complex=True)
    power = spectrum.abs().square()
    steady, sudden = (
        F.pad(x, (span // 2,) * 2, "replicate").unfold(-1, span, 1).median(-1).values for x in (power, power.mT)
    )
    wanted, rival = (sudden.mT, steady) if stem == "drums" else (steady, sudden.mT)
    low = (1 + (torch.fft.rfftfreq(size, 1 / RATE)[:, None] / 300) ** 8).rsqrt()
    share = {"drums": 1, "bass": low, "vocals": 1 - low, "other": 0.8 * (1 - low)}[stem]
    mask = share * wanted / (wanted + margin**2 * rival + 1e-12)
    return torch.istft(spectrum * mask, size, hop, window=window, length=stereo.shape[1])


def separated(separator: Separator, mix: Frames, rate: int, stem: str, deviation: float) -> Iterator[Floats]:
    """The stem, block by block, at the mix's rate and channels. Channels are separated in pairs."""
    (frames, channels), size, overlap = mix.shape, round(PIECE * rate), round(OVERLAP * rate)
    fade, tail = rise(overlap)[:, None], None
    for start in range(0, max(frames - overlap, 1), size - overlap):
        piece = mix[start : start + size]
        audio = resample(piece - piece.mean(0), rate, RATE).T / np.float32(deviation)
        pairs = [audio[[left, min(left + 1, channels - 1)]] for left in range(0, channels, 2)]
        audio = np.concatenate([separator(torch.from_numpy(pair), stem).numpy() for pair in pairs])[:channels]
        out = excerpt(resample(np.ascontiguousarray(audio.T) * np.float32(deviation), RATE, rate), 0, len(piece))
        if tail is not None:
            out[:overlap] = tail + fade * (out[:overlap] - tail)
        tail = out[size - overlap :]
        yield out if start + size >= frames else out[: size - overlap]
