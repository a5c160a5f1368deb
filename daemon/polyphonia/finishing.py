"""From a take's mel spectrogram to audio at the source's rate, piece by piece."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import Floats, Frames, excerpt
from nexttake.daemon.audio.resample import resample, resampled_span
from nexttake.daemon.audio.tape import Tape
from nexttake.daemon.polyphonia import mel, melody, swap
from nexttake.daemon.polyphonia.backbone import VOCODER_LAG, Backbone
from nexttake.daemon.polyphonia.source import Source, pieces
from nexttake.daemon.polyphonia.windows import Window

VOCODER_REACH = 32  # mel frames that affect a sample
QUIETEST = 1e-7


class Block(NamedTuple):
    tracks: list[Floats]  # the take, then the part if there is one
    agreement: tuple[float, float]  # with the stem's melody, and its weight


def vocoded(backbone: Backbone, spectrum: Tape, windows: list[Window]) -> Iterator[Floats]:
    """The model's output, aligned with its input. The vocoder hears across the seams, so its phase is whole."""
    position, loudest = 0, 0.0
    for window in windows:
        yield np.zeros(max(window.start - position, 0) * mel.HOP, np.float32)
        start, position = max(window.start, position), window.start + window.size
        first = max(start - VOCODER_REACH, 0)
        audio = backbone.vocode(torch.from_numpy(spectrum[first : position + VOCODER_REACH])).numpy()
        audio = excerpt(audio, (start - first) * mel.HOP + VOCODER_LAG, (position - first) * mel.HOP + VOCODER_LAG)
        if not np.isfinite(audio).all():
            raise NexttakeError("The model's output is not finite; lower guidance and strength.", "failed")
        loudest = max(loudest, float(audio[:-VOCODER_LAG].std()))
        yield audio
    if loudest < QUIETEST:
        raise silent_output()


def silent_output() -> NexttakeError:
    return NexttakeError("The model's output is silent; try another target or seed.", "failed")


def _agreement(source: Source, new: Floats, start: int) -> tuple[float, float]:
    _, stem, _ = source.heard(start, start + len(new))
    return melody.agreement(torch.from_numpy(new), stem)


def swapped(source: Source, output: Frames) -> Iterator[Block]:
    """take = mix - stem + part."""
    rate, sounded = source.rate, False
    for start, stop in pieces(source.mix.shape[0], rate):
        first, last = start // rate - swap.MARGIN, -(-stop // rate) + swap.MARGIN  # seconds
        part, agreement = np.zeros((stop - start, source.mix.shape[1]), np.float32), (0.0, 0.0)
        span = first * mel.RATE, last * mel.RATE
        if source.active[max(span[0] // mel.HOP, 0) : span[1] // mel.HOP].any():
            stem = resampled_span(source.stem, rate, swap.RATE, first * swap.RATE, last * swap.RATE)
            wide = (
                swap.new_part(
                    torch.from_numpy(excerpt(output, *span)[:, 0]),
                    source.heard(*span)[2],
                    torch.from_numpy(np.ascontiguousarray(stem.T)) * source.gain,
                    torch.from_numpy(source.downmix),
                    source.silence * source.gain**2,
                )
                .T.contiguous()
                .numpy()
            )
            part = resample(wide, swap.RATE, rate)[start - first * rate :][: stop - start] / np.float32(source.gain)
            mono = resample(wide @ source.downmix, swap.RATE, mel.RATE)[
                swap.MARGIN * mel.RATE : -swap.MARGIN * mel.RATE
            ]
            agreement = _agreement(source, mono, start // rate * mel.RATE)
        sounded = sounded or bool(part.any())
        yield Block([source.mix[start:stop] - excerpt(source.stem, start, stop) + part, part], agreement)
    if not sounded:
        raise silent_output()


def whole(source: Source, output: Frames) -> Iterator[Block]:
    """The paper's output, back at the source's level and rate, the same in every channel."""
    rate = source.rate
    for start, stop in pieces(source.mix.shape[0], rate):
        take = resampled_span(output, mel.RATE, rate, start, stop) * np.sign(source.downmix) / np.float32(source.gain)
        span = start // rate * mel.RATE, -(-stop // rate) * mel.RATE
        yield Block([take], _agreement(source, excerpt(output, *span)[:, 0], span[0]))
