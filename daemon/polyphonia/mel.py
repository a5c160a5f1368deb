"""AudioLDM 2's front end: 16 kHz mono to 64 mel bands, 100 frames a second."""

import torch
from torch import Tensor
from transformers.audio_utils import mel_filter_bank

RATE, HOP, WINDOW, BANDS = 16_000, 160, 1024, 64
FLOOR = 1e-5
PEAK = 0.5  # to which the model's input is scaled
BANK = torch.from_numpy(mel_filter_bank(WINDOW // 2 + 1, BANDS, 0, RATE / 2, RATE, "slaney", "slaney")).float()


def magnitudes(audio: Tensor) -> Tensor:
    """frames x bins; frame t is centred on sample t * HOP."""
    return torch.stft(audio, WINDOW, HOP, window=torch.hann_window(WINDOW), return_complex=True).abs().T


def log_mel(audio: Tensor) -> Tensor:
    return (magnitudes(audio)[:-1] @ BANK).clamp(min=FLOOR).log()


def mel_power(audio: Tensor) -> Tensor:
    return magnitudes(audio).square() @ BANK
