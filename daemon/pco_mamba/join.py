"""What rings on across the cut.

Linear prediction carries the prompt's own waveform on, exactly but not for long. The prompt's notes, played on the
retrieved piano, decay and are released as they should, but in another tone and phase. So the second is turned onto
the first, partial by partial and channel by channel, and then takes over from it.
"""

from typing import NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F

from nexttake.daemon.audio.arrays import Floats, padded, rise, rms
from nexttake.daemon.kernels.lanes import kernel

LEAD = 0.2  # seconds before the cut from which the join is worked out
ORDER = 0.03  # seconds of past that each predicted sample depends on
BRIDGE = 0.06  # seconds over which the prediction hands over
EDIT_FADE, FADE_IN = 0.025, 0.005
WINDOW = 0.08
SETTLING = 0.5  # seconds over which a DC offset goes
OVERLAP = 4


class Seam(NamedTuple):
    """The prompt's end, LEAD seconds of it and their prediction, at its own rate."""

    rate: int
    waveform: Floats
    offset: Floats
    faded: bool


def lead_frames(rate: int) -> int:
    return round(LEAD / WINDOW * OVERLAP) * _hop(rate)


def _hop(rate: int) -> int:
    return 32 * round(WINDOW * rate / OVERLAP / 32)


@kernel(reorder=True)
def _burg(audio: Floats, order: int) -> Floats:
    """The predictor's taps, oldest sample first. Burg's method always gives a stable one."""
    forward, backward = audio.copy(), audio.copy()
    taps, previous, floor = np.zeros(order), np.zeros(order), 1e-30
    for sample in audio:
        floor += 1e-9 * sample * sample  # keeps it well conditioned where a whole band is empty
    for k in range(order):
        ahead, behind = forward[k + 1 :], backward[: len(audio) - k - 1]
        shared, energy = 0.0, floor
        for i in range(len(ahead)):
            shared += 2 * ahead[i] * behind[i]
            energy += ahead[i] * ahead[i] + behind[i] * behind[i]
        reflection = shared / energy
        for i in range(len(ahead)):
            ahead[i], behind[i] = ahead[i] - reflection * behind[i], behind[i] - reflection * ahead[i]
        for i in range(k):
            previous[i] = taps[i]
        for i in range(k):
            taps[i] -= reflection * previous[k - 1 - i]
        taps[k] = reflection
    return taps[::-1].copy()


@kernel("void(f8[:, ::1], i8, i8)", parallel=True, reorder=True)
def _predict(channels: Floats, known: int, order: int) -> None:
    """Fill each row in from column `known`."""
    for channel in numba.prange(len(channels)):
        audio = channels[channel]
        taps = _burg(audio[:known], order)
        for t in range(known, len(audio)):
            past, value = audio[t - order : t], 0.0
            for i in range(order):
                value += taps[i] * past[i]
            audio[t] = value


def seam(ending: Floats, offset: Floats, rate: int) -> Seam:
    """`ending` is at most `lead_frames` long."""
    lead, fade = lead_frames(rate), round(EDIT_FADE * rate)
    waveform = padded(ending - offset, lead - len(ending), OVERLAP * _hop(rate))
    # Editors end a clip with a short fade. That is not the piano stopping, so the prediction starts before it.
    faded = rms(waveform[lead - rate // 1000 : lead]) < 0.12 * rms(waveform[lead - 2 * fade : lead - fade])
    channels = waveform.T.astype(np.float64, order="C")
    _predict(channels, lead - fade * faded, round(ORDER * rate))
    return Seam(rate, channels.T.astype(np.float32), offset, faded)


def ring(seam: Seam, played: Floats) -> Floats:
    """The sound after the cut, frames x channels. `played` is mono, and starts with the seam's waveform."""
    hop, lead = _hop(seam.rate), lead_frames(seam.rate)
    size, cut = OVERLAP * hop, lead // hop
    window = torch.hann_window(size)
    played = padded(played, after=max(lead + round(SETTLING * seam.rate) - len(played), 0))
    real, model = (
        torch.stft(torch.from_numpy(x), size, hop, window=window, pad_mode="constant", return_complex=True)
        for x in (np.ascontiguousarray(seam.waveform.T), played[None])
    )
    # Neighbouring frames and bins are pooled, so that a chance null in either does not set a partial's gain.
    near = slice(cut - 1, cut + 2)
    wanted, given = (
        F.avg_pool1d(x[..., near].abs().square().mean(-1), 3, 1, 1).sqrt()[..., None] for x in (real, model)
    )
    turn = (real[..., cut] * model[..., cut].conj())[..., None].sgn()
    decayed = model / torch.maximum(given + 1e-20, model.abs() / 1.5)  # and nothing swells after the cut
    channels = [torch.istft(decayed[0] * gain, size, hop, window=window, length=len(played)) for gain in wanted * turn]
    out: Floats = torch.stack(channels, 1).numpy()[lead:]

    fade = rise(round(BRIDGE * seam.rate))[:, None]
    out[: len(fade)] = fade * out[: len(fade)] + (1 - fade) * seam.waveform[lead : lead + len(fade)]
    entry = rise(round(FADE_IN * seam.rate) * seam.faded)[:, None]
    out[: len(entry)] *= entry
    settle = rise(round(SETTLING * seam.rate))[::-1, None]
    out[: len(settle)] += settle * seam.offset
    return out
