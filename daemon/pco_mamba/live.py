"""The short way from a note to the loudspeaker.

The performer's window alone is 80 ms long. Here its mean gains, the room and the image are one causal filter instead,
applied block by block, so a note sounds in the block in which it is decided.
"""

from typing import NamedTuple

import numpy as np
import torch

from nexttake.daemon.audio.arrays import Complexes, Floats, padded, rise
from nexttake.daemon.audio.notes import Notes
from nexttake.daemon.pco_mamba import room, voices
from nexttake.daemon.pco_mamba.networks.performer import RATE, WINDOW
from nexttake.daemon.pco_mamba.performing import mean_filter
from nexttake.daemon.pco_mamba.sound import Sound
from nexttake.daemon.pco_mamba.voices import Piano

BLOCK = 882
DELAY = 256  # samples by which the image's filters reach back in time
PARTS = -(-(round(room.LONGEST * RATE) + WINDOW) // BLOCK)


class Instrument(NamedTuple):
    piano: Piano
    cents: float
    filters: Complexes  # part, channel, bin

    @classmethod
    def of(cls, sound: Sound, piano: Piano) -> "Instrument":
        taps = torch.fft.irfft(mean_filter(sound.tone)).roll(DELAY, 1).numpy()[:, : WINDOW // 2]
        taps[:, : DELAY // 2] *= rise(DELAY // 2)
        taps[:, -DELAY:] *= rise(DELAY)[::-1]
        whole = np.stack([room.convolve(sound.response, np.ascontiguousarray(channel)) for channel in taps], 1)
        parts = padded(whole, after=-len(whole) % BLOCK).reshape(-1, BLOCK, len(taps)).transpose(0, 2, 1)
        return cls(piano, sound.cents, np.ascontiguousarray(np.fft.rfft(parts, 2 * BLOCK), np.complex64))


class Strings:
    """Plays notes on an instrument, which can be changed while they sound."""

    def __init__(self, instrument: Instrument) -> None:
        self.instrument = self._last = instrument
        self._sounding: list[tuple[Piano, voices.Voices]] = []
        self._past = np.zeros((2 * PARTS, BLOCK + 1), np.complex64)  # written twice, so the latest lie in one run
        self._dry = np.zeros(2 * BLOCK, np.float32)
        self.position = 0

    def release(self) -> None:
        for _, group in self._sounding:
            group["release"] = np.minimum(group["release"], np.maximum(group["onset"], self.position))

    def play(self, notes: Notes) -> Floats:
        """The next block, DELAY samples late, with these notes starting in it."""
        instrument, dry = self.instrument, np.zeros(BLOCK, np.float32)
        if len(notes):
            same = self._sounding and self._sounding[-1][0] is instrument.piano
            group = self._sounding.pop()[1] if same else voices.NO_VOICES
            self._sounding.append((instrument.piano, voices.strike(instrument.piano, group, notes, instrument.cents)))
        sounding = []
        for piano, group in self._sounding:
            audio, group = voices.play(piano, group, self.position, BLOCK)
            dry += audio
            sounding += [(piano, group)] * bool(len(group))
        self._sounding, self._dry = sounding, np.concatenate([self._dry[BLOCK:], dry])
        newest = -(self.position // BLOCK) % PARTS
        self._past[newest] = self._past[newest + PARTS] = np.fft.rfft(self._dry)
        self.position += BLOCK

        def through(filters: Complexes) -> Floats:
            summed = np.einsum("pcb,pb->cb", filters, self._past[newest : newest + len(filters)])
            return np.fft.irfft(summed)[:, BLOCK:].T

        out, last, self._last = through(instrument.filters), self._last, instrument
        return out if last is instrument else out + (through(last.filters) - out) * rise(BLOCK)[::-1, None]
