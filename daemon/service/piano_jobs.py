"""The piano lane's jobs: files to the engine's arrays, and its blocks to files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Take
from nexttake.bridge.scales import pitch_classes
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio import midi, wav
from nexttake.daemon.audio.region import open_region
from nexttake.daemon.pco_mamba.composing import Steering
from nexttake.daemon.pco_mamba.engine import ATTENTION, BLOCK, Engine, Prompt
from nexttake.daemon.service.work import Report, Work

LISTENING_COST = 2  # a second of listening, in seconds of playing


class PianoJobs:
    def __init__(self, device: torch.device, settings: Settings) -> None:
        self._engine = Engine(device, settings.cache / "pianos")

    def run(self, work: Work, report: Report) -> Iterator[Take]:
        report(0, "listening")
        if isinstance(work.request, Continue):
            yield from self._continue(work, work.request, report)
        elif not work.first_take:
            yield self._transcribe(work, report)

    def _transcribe(self, work: Work, report: Report) -> Take:
        request, destination = work.request, work.destination
        if midi.is_midi(Path(request.path)):
            raise NexttakeError(f"{request.path} is MIDI already; name an audio file.")
        with open_region(Path(request.path), request.start, request.end, lambda: report(0, "listening")) as region:
            notes = self._engine.transcribe(region, region.rate, lambda done: report(done, "listening"))
            seconds = region.shape[0] / region.rate
        with destination.writing(destination.suffix) as file:
            file.write(midi.encoded(notes, seconds, work.record()))
        (path,) = destination.publish(destination.suffix)
        return Take(id=request.id, index=0, path=str(path), midi=str(path))

    def _continue(self, work: Work, request: Continue, report: Report) -> Iterator[Take]:
        assert request.seed is not None
        prompt, timeline, listened = self._prompt(request, report)
        rate, destination = prompt.sound.rate, work.destination
        frames, block = round(request.seconds * rate), round(BLOCK * rate)
        for index in range(work.first_take, request.takes):
            seed, played = request.seed + index, []
            stream = self._engine.begin(prompt, seed)
            with destination.writing(destination.suffix) as file:
                file.write(wav.header(frames, prompt.sound.channels, rate, timeline, work.record(seed)))
                for start in range(0, frames, block):
                    report(listened + (1 - listened) * (index + start / frames) / request.takes, "playing")
                    audio, notes, stream = self._engine.advance(stream, min(block, frames - start))
                    file.write(wav.samples(audio))
                    played.append(notes)
            with destination.writing(".mid") as file:
                file.write(midi.encoded(np.concatenate(played), frames / rate, work.record(seed), request.bpm))
            path, midi_path = destination.publish(destination.suffix, ".mid")
            yield Take(id=request.id, index=index, path=str(path), midi=str(midi_path), seed=seed)

    def _prompt(self, request: Continue, report: Report) -> tuple[Prompt, int, float]:
        """The prompt, the frame of the timeline at which it ends, and the share of the job that it took."""
        path, scale = Path(request.path), pitch_classes(request.key) if request.key else None
        steering = Steering(request.temperature, request.style, request.density, scale, request.bpm)
        if midi.is_midi(path):
            notes, seconds = midi.read_region(path, request.start, request.end)
            prompt = self._engine.read(notes, seconds, steering, request.piano)
            return prompt, round((request.start + seconds) * prompt.sound.rate), 0
        with open_region(path, request.start, request.end, lambda: report(0, "listening")) as region:
            cost = LISTENING_COST * min(region.shape[0] / region.rate, ATTENTION)
            share = cost / (cost + request.takes * request.seconds)
            prompt = self._engine.listen(
                region, region.rate, steering, request.piano, lambda done: report(done * share, "listening")
            )
            return prompt, region.timeline + region.shape[0], share
