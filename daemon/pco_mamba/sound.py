"""The sound of a prompt: its piano, tuning, room, tone and image. Worked out once, then frozen."""

from typing import NamedTuple

import numpy as np
import torch

from nexttake.daemon.audio.arrays import Floats, Frames, padded, rms
from nexttake.daemon.audio.notes import notes_of, shifted
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import image, room
from nexttake.daemon.pco_mamba.hearing import Transcript
from nexttake.daemon.pco_mamba.library import Library
from nexttake.daemon.pco_mamba.networks.performer import RATE, WINDOW
from nexttake.daemon.pco_mamba.performing import Performing, Tone, spectrum, with_hiss
from nexttake.daemon.pco_mamba.survey import Survey, tuning, tuning_windows
from nexttake.daemon.pco_mamba.voices import Piano, dry

EXCERPT = 20.0  # seconds at the end of the playing from which the sound is taken
AFTER_LAST_NOTE = 1.5
MIDI_RATE, MIDI_GAIN = 48_000, 0.035  # fortissimo chords peak a little under 0 dBFS


class Sound(NamedTuple):
    rate: int
    piano: str
    cents: float  # by which the piano's samples are retuned
    response: Floats  # the room, with the gain that brings the prior to unit level
    tone: Tone

    @property
    def channels(self) -> int:
        return len(self.tone.image)


def in_room(sound: Sound, decibels: float) -> Sound:
    """With so much more reverberation, at about the same level."""
    direct, wet = sound.response[:1], sound.response[1:] * np.float32(10 ** (decibels / 20))
    response = np.concatenate([direct, wet])
    return sound._replace(response=response * np.float32(rms(sound.response) / rms(response)))


def _tuning(mono: Floats) -> float:
    return tuning([mono[window] for window in tuning_windows(len(mono), RATE)], RATE)


def of_recording(
    audio: Frames,
    rate: int,
    facts: Survey,
    heard: Transcript,
    cents: float,
    library: Library,
    wanted: str | None,
    performing: Performing,
) -> Sound:
    """The notes in `heard` are timed from the end of `audio`; `cents` is the tuning at which they were heard."""
    frames = audio.shape[0]
    stop = min(frames + round((heard.notes["onset"][-1] + AFTER_LAST_NOTE) * rate), facts.stop)
    start = max(stop - round(EXCERPT * rate), facts.start)
    channels = resample(audio[start:stop] - facts.offset, rate, RATE) / np.float32(facts.level)
    channels = np.ascontiguousarray(padded(channels, after=max(WINDOW - len(channels), 0)).T)
    prompt = np.einsum("c,ct->t", facts.downmix.astype(np.float32), channels)
    level = rms(prompt)

    notes = shifted(heard.notes, (frames - start) / rate)
    name = wanted or library.nearest(prompt, notes, cents)
    piano, embedding = library.piano(name), library.embedding(heard.query, wanted)
    # The same measure of both cancels the library piano's own tuning, and what stretched partials add to it.
    cents += (_tuning(prompt) - _tuning(dry(piano, notes, cents, 0, len(prompt))) + 50) % 100 - 50
    played = dry(piano, notes, cents, 0, len(prompt))
    response = room.response(heard.room, played)
    prior = room.convolve(played, response)[: len(prompt)]
    gain = np.float32(1 / (rms(prior) + 1e-9))

    downmix = spectrum(prompt)
    spread = image.measured((spectrum(channel) for channel in channels), downmix) * level * facts.level
    tone = performing.tone(spectrum(with_hiss(prior * gain, 0, 0)), downmix / level, embedding, spread)
    return Sound(rate, name, cents, response * gain, tone)


def of_midi(name: str, piano: Piano) -> Sound:
    """A MIDI prompt has no sound to match: the piano is played as it is, in a small room."""
    step = np.arange(16)
    response = room.response(
        room.SMALL_ROOM, dry(piano, notes_of(step / 8, 0.5, 45 + step * 7 % 36, 70), 0, 0, 2 * RATE)
    )
    return Sound(MIDI_RATE, name, 0, response, Tone(None, torch.empty(0), image.at_the_keyboard() * MIDI_GAIN))
