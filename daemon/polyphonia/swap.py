"""Stem swap: takes the new instrument out of the model's whole mix, and puts it where the old stem was.

The model loosely re-synthesises the accompaniment, so it cannot be subtracted. Every step here is local in time, so
pieces with MARGIN seconds around them join exactly.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from nexttake.daemon.audio.spread import channel_gains
from nexttake.daemon.polyphonia import mel

WINDOW, HOP = 1024, 256  # at the model's rate
WIDER = 3  # the part is finished at this many times the model's rate
RATE = WIDER * mel.RATE
BINS = WINDOW // 2 + 1
MARGIN = 4  # seconds; an even number of them is a whole number of hops
TINY = 1e-20

SUBTRACTION = 10.0  # half passes where the output has this many times the accompaniment's power
RIVALRY = 0.005  # where the stem has less than this share of the accompaniment's power, the part is kept out
BOOST = 16.0  # in power: how far a moment is raised, beyond the passage's gain, to follow the stem
TOP, COPIED = 472, 224  # bins: the model's top edge (7.4 kHz), and the band below it that is copied upwards


def spectrum(audio: Tensor, wider: int = 1) -> Tensor:
    """... bins, frames: the same grid and scale at either rate."""
    window = torch.hann_window(wider * WINDOW) / wider
    return torch.stft(audio, wider * WINDOW, wider * HOP, window=window, pad_mode="constant", return_complex=True)


def _power(x: Tensor) -> Tensor:
    return x.real.square() + x.imag.square()


def _smooth(x: Tensor, reach: int, dim: int = -1) -> Tensor:
    """By a Hann window that reaches so many steps either way."""
    x, taps = x.movedim(dim, 0).contiguous(), torch.hann_window(2 * reach + 3, periodic=False)[1:-1]
    lines = x.view(1, 1, len(x), -1).permute(0, 3, 1, 2)  # as channels, last in memory: ten times as fast as a batch
    weights = (taps / taps.sum()).expand(lines.shape[1], 1, 1, -1)
    smooth = F.conv2d(lines, weights, padding=(0, reach), groups=len(weights))
    return smooth.permute(0, 2, 3, 1).reshape(x.shape).movedim(0, dim)


def _accompaniment(heard: Tensor, known: Tensor, old: Tensor) -> Tensor:
    """The power that the known accompaniment has in the output, by a local regression of their levels.

    The slope says how much of its detail the model kept: a drum hit that it left out must not be subtracted.
    """
    x, y = known.log(), heard.log()
    # Read where the source had only accompaniment, and then again without what stands out there.
    weight = trust = (known / (known + old)) ** 4 * known**0.25 * (known > 2 * TINY)
    for _ in range(2):
        sums = _smooth(torch.stack([weight, weight * x, weight * y, weight * x * x, weight * x * y]), 40)
        sums = _smooth(sums, 48, -2) + 0.1 * sums.mean(-2, keepdim=True)
        mean_x, mean_y, mean_xx, mean_xy = sums[1:] / (sums[0] + TINY)
        slope = ((mean_xy - mean_x * mean_y + 0.1) / ((mean_xx - mean_x**2).clamp(min=0) + 0.1)).clamp(0.3, 1)
        fitted = mean_y + slope * (x - mean_x)
        weight = trust * (2 * (fitted - y + 1)).sigmoid()
    return torch.exp(fitted) * (known > 2 * TINY)


def part_mask(output: Tensor, rest: Tensor, stem: Tensor) -> Tensor:
    """From the three spectra: the share of the output that goes beyond the accompaniment, in the stem's register."""
    heard, known, old = (_smooth(_smooth(_power(x), 2), 1, -2) + TINY for x in (output, rest, stem))
    beyond = 1 / (1 + (SUBTRACTION * _accompaniment(heard, known, old) / heard) ** 2)
    register, rival = (_smooth(_smooth(x, 40), 3, -2) for x in (old, known))
    mask: Tensor = beyond * register / (register + RIVALRY * rival)
    return mask


def with_top_octave(part: Tensor) -> Tensor:
    """Copies the highest band upwards, falling off as the part's own spectrum does in each frame."""
    power = _power(part)
    below, high = (_smooth(power[band].mean(0), 1) + TINY for band in (slice(166, 236), slice(332, TOP)))
    slope = ((high / below).log2() / 2).clamp(max=-0.5)  # in amplitude against frequency, both logarithmic
    bins = torch.arange(TOP, WIDER * WINDOW // 2 + 1)
    source = TOP - COPIED + (bins - TOP) % COPIED  # a shift by a multiple of 4 bins keeps the frames' phases in step
    top = part[source] * (bins / source)[:, None] ** slope * ((1280 - bins) / 128).clamp(0, 1)[:, None]
    return torch.cat([part[:TOP], top])


def loudness_gain(part: Tensor, stem: Tensor, floor: float) -> Tensor:
    """By frame, from the two's powers. A stem below `floor` is silent."""
    stem = (stem - floor).clamp(min=0)
    near, far = (_smooth(stem, reach) / (_smooth(part, reach) + TINY) for reach in (8, 60))
    ceiling = 4 * F.max_pool1d(stem[None], 3, 1, 1)[0] / (_smooth(part, 1) + TINY)  # so it stops when the stem does
    return torch.minimum(torch.minimum(near, BOOST * far), ceiling).sqrt()


def placing(stem: Tensor, middle: Tensor) -> Tensor:
    """channel, bin, frame: the stem's place and width, as they move."""
    reference = _smooth(_power(middle).sum(0), 30) + TINY
    coherent, power = (_smooth(x.sum(1), 30) / reference for x in ((stem * middle.conj()).real, _power(stem)))
    sides = 1 - 2 * (torch.arange(len(stem)) % 2)
    lead = sides[:, None] * (9 * (torch.arange(stem.shape[1]) + 8).log()).sin()
    return channel_gains(coherent[:, None], power[:, None], lead[..., None])


def new_part(output: Tensor, rest: Tensor | None, stem: Tensor, downmix: Tensor, silence: float) -> Tensor:
    """The new instrument, as channels x samples at RATE, like `stem`. `output` and `rest` are mono at the model's.

    `silence` is the mean square below which the stem does not sound.
    """
    old, part = spectrum(stem, WIDER), spectrum(output)
    middle = (old * downmix[:, None, None]).sum(0)
    part[:2] = 0  # the vocoder's DC
    if rest is not None:
        part = part * part_mask(part, spectrum(rest), middle[:BINS])
    part = with_top_octave(part)
    floor = silence * 3 / 16 * WINDOW**2  # as a frame's power
    part = part * loudness_gain(_power(part).sum(0), _power(middle).sum(0), floor) * placing(old, middle)
    return torch.istft(
        part, WIDER * WINDOW, WIDER * HOP, window=torch.hann_window(WIDER * WINDOW) / WIDER, length=stem.shape[1]
    )
