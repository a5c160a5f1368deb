"""PCo-Mamba end to end.

    prompt = engine.listen(audio, rate)          once
    stream = engine.begin(prompt, seed)          for each take
    audio, notes, stream = engine.advance(stream, frames)

A `Stream` is the whole state of a take, and no call changes one: keeping an old value forks or rewinds the take.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from nexttake.daemon.audio.arrays import Floats, Frames, padded, rise
from nexttake.daemon.audio.notes import NO_NOTES, Notes, ended_by, shifted
from nexttake.daemon.audio.resample import Resampler, resample
from nexttake.daemon.pco_mamba import join, room, sound, voices
from nexttake.daemon.pco_mamba.composing import Composing, Mind, Reading, Steering
from nexttake.daemon.pco_mamba.hearing import Ear, Transcript
from nexttake.daemon.pco_mamba.kernels.composer import FusedComposer
from nexttake.daemon.pco_mamba.kernels.fusing import fused
from nexttake.daemon.pco_mamba.library import DEFAULT_PIANO, Library
from nexttake.daemon.pco_mamba.networks import Network, trained
from nexttake.daemon.pco_mamba.networks.composer import Composer
from nexttake.daemon.pco_mamba.networks.listener import Listener
from nexttake.daemon.pco_mamba.networks.performer import HOP, RATE, Performer
from nexttake.daemon.pco_mamba.performing import LATENCY, Hands, Performing
from nexttake.daemon.pco_mamba.survey import Survey, nothing_heard, survey, tuning, tuning_windows

BLOCK = 2.56  # seconds handled at a time
ATTENTION = 120  # seconds at the end of the playing that a continuation listens to
ENTRY = 0.004  # seconds over which the new notes' stream comes in, so that the first sample is the ring's alone

Progress = Callable[[float], None]


class Prompt(NamedTuple):
    reading: Reading
    sound: sound.Sound
    seam: join.Seam | None  # a MIDI prompt has no waveform to join


class Stream(NamedTuple):
    sound: sound.Sound
    mind: Mind
    voices: voices.Voices
    tail: Floats  # the room's
    hands: Hands
    resampler: Resampler
    played: int  # samples of the prior so far, from the cut
    ring: Floats  # what is left of the prompt's own sound
    ready: Floats  # audio and notes made ahead of `position`
    notes: Notes
    position: int = 0  # frames delivered


def _unwatched(fraction: float) -> None:
    """The progress of a caller who does not ask for it."""


class Engine:
    """Listener and performer run on `device`. Composer and voices go note by note, which suits the CPU."""

    def __init__(self, device: torch.device, cache: Path) -> None:
        def placed(network: type[Network]) -> Network:
            return fused(trained(network)) if device.type == "cpu" else trained(network).to(device)

        self.ear = Ear(placed(Listener))
        self.composing = Composing(FusedComposer(trained(Composer)))
        self.performing = Performing(placed(Performer))
        self.library = Library(self.ear, cache)

    def transcribe(self, audio: Frames, rate: int, progress: Progress = _unwatched) -> Notes:
        facts = survey(audio, rate)
        return shifted(self._hear(audio, rate, facts, progress)[0].notes, facts.start / rate)

    def listen(
        self, audio: Frames, rate: int, steering: Steering, piano: str | None = None, progress: Progress = _unwatched
    ) -> Prompt:
        self.library.check(piano)
        frames, facts = audio.shape[0], survey(audio, rate)
        facts = facts._replace(start=max(facts.start, facts.stop - ATTENTION * rate))
        heard, cents = self._hear(audio, rate, facts, progress)
        notes = shifted(heard.notes, (facts.start - frames) / rate)
        if facts.stop < frames:  # the playing died away before the cut
            notes = ended_by(notes, (facts.stop - frames) / rate)
        retrieved = self.library.retrieve(heard.query, piano)
        samples = self.library.piano(retrieved.piano)
        heard = heard._replace(notes=notes)
        return Prompt(
            self.composing.read(notes, steering),
            sound.of_recording(audio, rate, facts, heard, cents, retrieved, samples, self.performing),
            join.seam(audio[max(frames - join.lead_frames(rate), 0) : frames], facts.offset, rate),
        )

    def read(self, notes: Notes, seconds: float, steering: Steering, piano: str | None = None) -> Prompt:
        """A prompt from the notes of a region `seconds` long."""
        self.library.check(piano)
        if not len(notes):
            raise nothing_heard()
        notes, name = shifted(notes[notes["onset"] > notes["onset"][-1] - ATTENTION], -seconds), piano or DEFAULT_PIANO
        return Prompt(self.composing.read(notes, steering), sound.of_midi(notes, name, self.library.piano(name)), None)

    def begin(self, prompt: Prompt, seed: int) -> Stream:
        channels = prompt.sound.channels
        return Stream(
            sound=prompt.sound,
            mind=self.composing.begin(prompt.reading, seed),
            voices=voices.NO_VOICES,
            tail=np.zeros(0, np.float32),
            hands=self.performing.start(prompt.sound.tone, seed),
            resampler=Resampler.start(RATE, prompt.sound.rate, channels),
            played=0,
            ring=self._ring(prompt, self.composing.released(prompt.reading, seed)),
            ready=np.zeros((0, channels), np.float32),
            notes=NO_NOTES,
        )

    def advance(self, stream: Stream, frames: int) -> tuple[Floats, Notes, Stream]:
        """The next frames of the take, the notes that start in them, and the stream after them."""
        rate, end = stream.sound.rate, stream.position + frames
        while len(stream.ready) < frames:
            missing = end * RATE // rate + 1 + stream.resampler.margin + LATENCY - stream.played
            stream = self._play(stream, min(max(-(-missing // HOP), 1), round(BLOCK * RATE / HOP)) * HOP)
        audio = stream.ready[:frames].copy()
        entry = rise(round(ENTRY * rate))[stream.position : end, None]
        audio[: len(entry)] *= entry
        audio[: len(stream.ring)] += stream.ring[:frames]
        due = stream.notes["onset"] < end / rate
        rest = stream._replace(ring=stream.ring[frames:], ready=stream.ready[frames:], notes=stream.notes[~due])
        return audio, stream.notes[due], rest._replace(position=end)

    def _hear(self, audio: Frames, rate: int, facts: Survey, progress: Progress) -> tuple[Transcript, float]:
        """The playing, timed from its start, and its tuning."""
        size, block = facts.stop - facts.start, round(BLOCK * rate)

        def mono(start: int, stop: int) -> Floats:
            return facts.mono(audio[facts.start + start : facts.start + min(stop, size)])

        cents = tuning([mono(window.start, window.stop) for window in tuning_windows(size, rate)], rate)
        hearing = self.ear.start(rate, cents)
        for start in range(0, size, block):
            progress(start / size)
            hearing = self.ear.hear(hearing, mono(start, start + block))
        heard = self.ear.transcript(hearing)
        if not len(heard.notes):
            raise nothing_heard()
        return heard, cents

    def _play(self, stream: Stream, count: int) -> Stream:
        """Compose and perform `count` more samples."""
        piano, start = self.library.piano(stream.sound.piano), stream.played
        notes, mind = self.composing.until(stream.mind, start + count)
        dry, sounding = voices.play(piano, voices.strike(piano, stream.voices, notes, stream.sound.cents), start, count)
        prior, tail = room.reverberate(dry, stream.sound.response, stream.tail)
        performed, hands = self.performing.perform(stream.hands, stream.sound.tone, prior)
        audio, resampler = stream.resampler.feed(performed[max(LATENCY - start, 0) :])
        return stream._replace(
            mind=mind,
            voices=sounding,
            tail=tail,
            hands=hands,
            resampler=resampler,
            played=start + count,
            ready=np.concatenate([stream.ready, audio]),
            notes=np.concatenate([stream.notes, notes]),
        )

    def _ring(self, prompt: Prompt, notes: Notes) -> Floats:
        """The prompt's notes and room after the cut, until they have died away."""
        (rate, _, cents, response, tone), piano = prompt.sound, self.library.piano(prompt.sound.piano)
        ringing = voices.strike(piano, voices.NO_VOICES, notes, cents)
        lead = join.lead_frames(rate)
        before, after = round(lead * RATE / rate), int(voices.ends(ringing).max(initial=0))
        start = -before - len(response)
        played = room.convolve(voices.play(piano, ringing, start, after - start)[0], response)[len(response) :]
        if prompt.seam:
            return join.ring(prompt.seam, resample(played, RATE, rate))
        played = padded(played, after=LATENCY + -len(played) % HOP)
        performed, _ = self.performing.perform(self.performing.start(tone, 0), tone, played)
        return resample(performed[LATENCY:], RATE, rate)[lead:]
