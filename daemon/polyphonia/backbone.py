"""AudioLDM 2's audio side: VAE, UNet, noise schedule and vocoder."""

from pathlib import Path
from typing import Any

import torch
from diffusers import AudioLDM2UNet2DConditionModel, AutoencoderKL, DDIMScheduler
from torch import Tensor
from transformers import SpeechT5HifiGan

from nexttake.daemon.polyphonia.loading import component
from nexttake.daemon.polyphonia.sampler import Step, ddim_steps
from nexttake.daemon.polyphonia.unet import UNet

DOWNSAMPLING = 4  # mel frames to one of the latent's
VOCODER_LAG = 80  # samples: it puts a frame's sound after the frame's centre, not around it


class Backbone:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.unet = UNet(component(AudioLDM2UNet2DConditionModel, folder / "unet", dtype).to(device))
        self._vae = component(AutoencoderKL, folder / "vae").to(device, memory_format=torch.channels_last)
        self._vocoder = component(SpeechT5HifiGan, folder / "vocoder").to(device)
        self._scheduler: Any = DDIMScheduler.from_pretrained(folder / "scheduler", local_files_only=True)

    def steps(self, count: int) -> list[Step]:
        return ddim_steps(self._scheduler.alphas_cumprod, self._scheduler.config.steps_offset, count)

    def encode(self, mel: Tensor) -> Tensor:
        latent: Tensor = self._vae.encode(mel[None, None].to(self.device)).latent_dist.mean
        return latent.mul(self._vae.config.scaling_factor)

    def decode(self, latent: Tensor) -> Tensor:
        """One latent, without its batch axis."""
        mel: Tensor = self._vae.decode(latent[None] / self._vae.config.scaling_factor).sample
        return mel[0, 0].cpu()

    def vocode(self, mel: Tensor) -> Tensor:
        """VOCODER_LAG samples late."""
        audio: Tensor = self._vocoder(mel.to(self.device))
        return audio.cpu()
