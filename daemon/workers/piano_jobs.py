"""The piano lane's jobs: files to the engine's arrays, and its blocks to files."""

from collections.abc import Iterator
from pathlib import Path

import torch

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Take, Transcribe
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.region import open_region
from nexttake.daemon.crew import Crew
from nexttake.daemon.pco_mamba.engine import ATTENTION, Engine, Prompt
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.pco_mamba.sound import in_room
from nexttake.daemon.workers.piano_steering import steering_of
from nexttake.daemon.workers.piano_takes import draft_takes
from nexttake.daemon.workers.sources import check_unchanged
from nexttake.daemon.workers.work import Report, Work

BATCH = 4  # takes; the first goes alone, so that there is soon something to listen to
LISTENING_COST = 2  # a second of listening, in seconds of playing


class PianoJobs:
    def __init__(self, device: torch.device, settings: Settings) -> None:
        self._engine = Engine.of(settings, device)

    def run(self, work: Work, report: Report, crew: Crew) -> Iterator[Take]:
        report(0, "listening")
        if isinstance(work.request, Continue):
            yield from self._continue(work, work.request, report)
        elif isinstance(work.request, Transcribe) and not work.first_take:
            yield self._transcribe(work, work.request, report)

    def _transcribe(self, work: Work, request: Transcribe, report: Report) -> Take:
        destination = work.destination
        if midi.is_midi(Path(request.path)):
            raise NexttakeError(f"{request.path} is MIDI already; name an audio file.")
        with open_region(Path(request.path), request.start, request.end, lambda: report(0, "listening")) as region:
            check_unchanged(work.sources)
            notes = self._engine.transcribe(region, region.rate, lambda done: report(done, "listening"))
            seconds = region.shape[0] / region.rate
        with destination.writing(destination.suffix) as file:
            file.write(midi.encoded(notes, seconds, work.record()))
        return work.drafted(0, 0, dict.fromkeys(["path", "midi"], destination.suffix))

    def _continue(self, work: Work, request: Continue, report: Report) -> Iterator[Take]:
        assert request.seed is not None
        prompt, timeline, listened = self._prompt(request, report)
        check_unchanged(work.sources)
        prompt = prompt._replace(sound=in_room(prompt.sound, request.room))
        first = work.first_take
        while first < request.takes:
            batch = range(first, min(first + (BATCH if first else 1), request.takes))

            def watch(done: float, batch: range = batch) -> None:
                report(listened + (1 - listened) * (batch.start + done * len(batch)) / request.takes, "playing")

            streams = {index: self._engine.begin(prompt, request.seed + index) for index in batch}
            for take, _, _ in draft_takes(self._engine, streams, request.seconds, timeline, work, watch):
                yield take
            first = batch.stop

    def _prompt(self, request: Continue, report: Report) -> tuple[Prompt, int, float]:
        """The prompt, the frame of the timeline at which it ends, and the share of the job that it took."""
        path, steering = Path(request.path), steering_of(request, ends=round(request.seconds * RATE))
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
