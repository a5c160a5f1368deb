"""The room around the prior: a synthetic response with the decay and wetness that the listener heard."""

import math
from functools import lru_cache

import numpy as np
import torch

from nexttake.daemon import chance
from nexttake.daemon.audio.arrays import Floats, rms
from nexttake.daemon.kernels.compilers import CPU
from nexttake.daemon.pco_mamba.networks.performer import RATE

SMALL_ROOM = np.array([math.log(0.8), -0.9])
LIMITS = (-1.5, -1.8), (1.0, 0.6)  # the rooms that the networks were trained in
PRE_DELAY, DULLING = 0.012, 3000  # seconds; the hertz above which the room dies away twice as fast
LONGEST = 2.0


@lru_cache(2)
def _spectrum(response: bytes, length: int, device: torch.device) -> torch.Tensor:
    """Kept, since each block of a take has the same room."""
    spectrum: torch.Tensor = torch.fft.rfft(torch.tensor(np.frombuffer(response, "f4"), device=device), length)
    return spectrum


def convolve(audio: Floats, response: Floats, device: torch.device = CPU) -> Floats:
    size = len(audio) + len(response) - 1
    step = 1 << max(size.bit_length() - 3, 0)  # lengths of 4 to 8 times a power of two are all quick
    length = -(-size // step) * step
    spectrum = torch.fft.rfft(torch.from_numpy(audio).to(device), length)
    spectrum *= _spectrum(response.astype("f4").tobytes(), length, device)
    out: Floats = torch.fft.irfft(spectrum, length).cpu().numpy()
    return out[:size]


def response(room: Floats, dry: Floats, seed: int = 0, delay: float = PRE_DELAY, dulling: float = DULLING) -> Floats:
    """Direct sound and reverberation, in the room's proportion when `dry` is played. `room` is as the listener's."""
    log_decay, wetness = room.clip(*LIMITS)
    decay = math.exp(log_decay)
    size = round(min(1.1 * decay, LONGEST) * RATE)
    time = np.arange(size) / RATE
    dense = chance.uniform(seed + 1, chance.Purpose.ROOM, 0, size) < 0.01 + (time / 0.06) ** 2
    noise = chance.normal(seed, chance.Purpose.ROOM, 0, size) * dense
    length = 1 << size.bit_length()
    low = np.fft.irfft(np.fft.rfft(noise, length) / (1 + (np.fft.rfftfreq(length, 1 / RATE) / dulling) ** 2))[:size]
    envelope = np.exp(-6.9 * time / decay) * (time > delay)
    wet: Floats = (low * envelope + 0.5 * (noise - low) * envelope**2).astype(np.float32)
    wet *= 10 ** (wetness / 2) * rms(dry) / (rms(convolve(dry, wet)[: len(dry)]) + 1e-9)
    wet[0] = 1
    return wet


def reverberate(dry: Floats, response: Floats, tail: Floats, device: torch.device) -> tuple[Floats, Floats]:
    """One block, and the tail that rings on after it."""
    wet = convolve(dry, response, device)
    wet[: len(tail)] += tail
    return wet[: len(dry)], wet[len(dry) :]
