"""PCo-Mamba end to end.

    prompt = engine.listen(audio, rate)          once
    stream = engine.begin(prompt, seed)          for each take
    audio, notes, stream = engine.advance(stream, frames)

A `Stream` is the whole state of a take, and no call changes one: keeping an old value forks or rewinds the take.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio.arrays import Floats, Frames, padded, rise
from nexttake.daemon.audio.notes import NO_NOTES, Notes, ended_by, shifted
from nexttake.daemon.audio.resample import Resampler, resample
from nexttake.daemon.crew import Progress
from nexttake.daemon.pco_mamba import join, room, sound, voices
from nexttake.daemon.pco_mamba.authors import Authors
from nexttake.daemon.pco_mamba.composing import Composing, Mind, Reading
from nexttake.daemon.pco_mamba.hearing import Ear, Transcript
from nexttake.daemon.pco_mamba.kernels.chunk_scan import with_chunk_scan
from nexttake.daemon.pco_mamba.kernels.fusing import fused
from nexttake.daemon.pco_mamba.library import Library
from nexttake.daemon.pco_mamba.networks import Network, stamp, trained
from nexttake.daemon.pco_mamba.networks.composer import Composer
from nexttake.daemon.pco_mamba.networks.listener import Listener
from nexttake.daemon.pco_mamba.networks.performer import HOP, RATE, Performer
from nexttake.daemon.pco_mamba.performing import LATENCY, Hands, Performing, without_flow
from nexttake.daemon.pco_mamba.shelf import DEFAULT_PIANO
from nexttake.daemon.pco_mamba.steering import Steering
from nexttake.daemon.pco_mamba.survey import Survey, nothing_heard, survey, tuning, tuning_windows

BLOCK, GPU_BLOCK = 2.56, 15.36  # seconds handled at a time: what stays in a CPU's caches, and what fills a GPU
SLACK = 8  # hops beyond a block, so that the first one brings its look-ahead along
ATTENTION = 120  # seconds at the end of the playing that a continuation listens to
MOST_READ = 8192  # notes in that, which no pianist reaches
ENTRY = 0.004  # seconds over which the new notes' stream comes in, so that the first sample is the ring's alone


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


Advanced = tuple[Floats, Notes, Stream]


def _delivered(stream: Stream, frames: int) -> Advanced:
    rate, end = stream.sound.rate, stream.position + frames
    audio = stream.ready[:frames].copy()
    entry = rise(round(ENTRY * rate))[stream.position : end, None]
    audio[: len(entry)] *= entry
    audio[: len(stream.ring)] += stream.ring[:frames]
    due = stream.notes["onset"] < end / rate
    rest = stream._replace(ring=stream.ring[frames:], ready=stream.ready[frames:], notes=stream.notes[~due])
    return audio, stream.notes[due], rest._replace(position=end)


def _unwatched(fraction: float) -> None:
    """The progress of a caller who does not ask for it."""


class Engine:
    """The networks and the room run on `device`; the voices and the drawing of notes always on the CPU."""

    def __init__(
        self,
        device: torch.device,
        cache: Path,
        own_pianos: Path | None = None,
        own_composers: Path | None = None,
        weights: Path | None = None,
    ) -> None:
        """What the folder `weights` holds replaces the shipped networks."""

        def placed(network: type[Network]) -> Network:
            return (
                fused(trained(network, weights))
                if device.type == "cpu"
                else with_chunk_scan(trained(network, weights).to(device))
            )

        if weights and not any(weights.glob("*.safetensors")):
            raise NexttakeError(f"{weights} has no weights; name a folder that `nexttake train` wrote.", "failed")
        self.block, self._device = BLOCK if device.type == "cpu" else GPU_BLOCK, device
        self.stamps = [stamp(network, weights) for network in (Listener, Composer, Performer)]
        self.ear = Ear(placed(Listener))
        self.composing = Composing(Authors(weights, own_composers, device))
        self.performing = Performing(placed(Performer))
        self.library = Library(self.ear, self.stamps[0], cache, own_pianos)

    @classmethod
    def of(cls, settings: Settings, device: torch.device) -> "Engine":
        return cls(device, settings.piano_cache, settings.pianos, settings.composers, settings.piano_weights)

    def transcribe(self, audio: Frames, rate: int, progress: Progress = _unwatched) -> Notes:
        facts = survey(audio, rate)
        return shifted(self.hear(audio, rate, facts, progress)[0].notes, facts.start / rate)

    def listen(
        self,
        audio: Frames,
        rate: int,
        before: Steering | Mind,
        piano: str | None = None,
        progress: Progress = _unwatched,
    ) -> Prompt:
        """`before` is the composer as it was when the audio began, or just its steering if it has heard nothing."""
        self.library.check(piano)
        frames, facts = audio.shape[0], survey(audio, rate)
        facts = facts._replace(start=max(facts.start, facts.stop - ATTENTION * rate))
        heard, cents = self.hear(audio, rate, facts, progress)
        notes = shifted(heard.notes, (facts.start - frames) / rate)
        if facts.stop < frames:  # the playing died away before the cut
            notes = ended_by(notes, (facts.stop - frames) / rate)
        heard = heard._replace(notes=notes)
        return Prompt(
            self._read(before, notes, frames / rate),
            sound.of_recording(audio, rate, facts, heard, cents, self.library, piano, self.performing),
            join.seam(audio[max(frames - join.lead_frames(rate), 0) : frames], facts.offset, rate),
        )

    def read(self, notes: Notes, seconds: float, before: Steering | Mind, piano: str | None = None) -> Prompt:
        """Likewise, from the notes of a region `seconds` long."""
        self.library.check(piano)
        if not len(notes):
            raise nothing_heard()
        latest = notes[notes["onset"] > notes["onset"][-1] - ATTENTION][-MOST_READ:]
        notes, name = shifted(latest, -seconds), piano or DEFAULT_PIANO
        return Prompt(self._read(before, notes, seconds), sound.of_midi(name, self.library.piano(name)), None)

    def begin(self, prompt: Prompt, seed: int) -> Stream:
        mind = self.composing.take_over(prompt.reading.mind._replace(seed=seed))
        return self.resume(prompt.sound, mind, self._ring(prompt, self.composing.released(prompt.reading, seed)))

    def resume(self, heard: sound.Sound, mind: Mind, ring: Floats) -> Stream:
        """A stream that starts at the composer's time 0, with `ring` still sounding."""
        return Stream(
            sound=heard,
            mind=mind,
            voices=voices.NO_VOICES,
            tail=np.zeros(0, np.float32),
            hands=self.performing.start(heard.tone, mind.seed),
            resampler=Resampler.start(RATE, heard.rate, heard.channels),
            played=0,
            ring=ring,
            ready=ring[:0],
            notes=NO_NOTES,
        )

    def given(self, stream: Stream, notes: Notes) -> Stream:
        """With notes to perform that are not the composer's. They lie ahead of what has been played."""
        piano = self.library.piano(stream.sound.piano)
        return stream._replace(voices=voices.strike(piano, stream.voices, notes, stream.sound.cents))

    def drain(self, stream: Stream) -> tuple[Mind, Floats, Notes]:
        """To go on in another way: the composer, all that will still sound, and the notes in that, timed from now."""
        rate, now = stream.sound.rate, round(stream.position * RATE / stream.sound.rate)
        ring = stream.ring
        if stream.played:
            silent = int(voices.ends(stream.voices).max(initial=stream.played)) + len(stream.sound.response)
            resting = stream._replace(mind=stream.mind._replace(upcoming=None))
            ring = self.advance(resting, max((silent - now) * rate // RATE, len(ring), rate))[0]
            ring[-rate // 2 :] *= rise(-(-rate // 2))[::-1, None]  # the noise floor
        return stream.mind.earlier(now), ring, shifted(stream.notes, -stream.position / rate)

    def _read(self, before: Steering | Mind, notes: Notes, seconds: float) -> Reading:
        mind = before.earlier(round(seconds * RATE)) if isinstance(before, Mind) else self.composing.blank(before)
        return self.composing.read(mind, notes)

    def advance(self, stream: Stream, frames: int) -> Advanced:
        """The next frames of the take, the notes that start in them, and the stream after them."""
        return self.advance_each([stream], [frames])[0]

    def advance_each(self, streams: list[Stream], frames: list[int]) -> list[Advanced]:
        """Likewise for several, with the same results in less time."""
        streams = list(streams)
        while behind := [i for i, stream in enumerate(streams) if len(stream.ready) < frames[i]]:
            ends = [self._next_end(streams[i], frames[i]) for i in behind]
            composed = self.composing.each_until([streams[i].mind for i in behind], ends)
            for i, end, (notes, mind) in zip(behind, ends, composed, strict=True):
                streams[i] = self._play(streams[i]._replace(mind=mind), notes, end)
        return list(map(_delivered, streams, frames))

    def hear(
        self, audio: Frames, rate: int, facts: Survey, progress: Progress = _unwatched
    ) -> tuple[Transcript, float]:
        """The playing, timed from its start, and its tuning."""
        size, block = facts.stop - facts.start, round(self.block * rate)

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

    def _next_end(self, stream: Stream, frames: int) -> int:
        """The sample of the prior up to which to play next, on the way to having so many frames ready."""
        needed = (stream.position + frames) * RATE // stream.sound.rate + 1 + stream.resampler.margin + LATENCY
        hops = max(-(-(needed - stream.played) // HOP), 1)
        return stream.played + min(hops, round(self.block * RATE / HOP) + SLACK) * HOP

    def _play(self, stream: Stream, notes: Notes, end: int) -> Stream:
        """Performs the composer's notes, up to sample `end`."""
        piano, start, count = self.library.piano(stream.sound.piano), stream.played, end - stream.played
        dry, sounding = voices.play(piano, voices.strike(piano, stream.voices, notes, stream.sound.cents), start, count)
        prior, tail = room.reverberate(dry, stream.sound.response, stream.tail, self._device)
        performed, hands = self.performing.perform(stream.hands, stream.sound.tone, prior)
        audio, resampler = stream.resampler.feed(performed[max(LATENCY - start, 0) :])
        return stream._replace(
            voices=sounding,
            tail=tail,
            hands=hands,
            resampler=resampler,
            played=end,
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
        if tone.voicing:  # the stream itself brings the noise floor
            tone = without_flow(tone)
        played = padded(played, after=LATENCY + -len(played) % HOP)
        performed, _ = self.performing.perform(self.performing.start(tone, 0), tone, played)
        return resample(performed[LATENCY:], RATE, rate)[lead:]
