"""Writes a stretch of a stream as a take, with its MIDI."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nexttake.bridge.protocol import Take
from nexttake.daemon.audio import midi, wav
from nexttake.daemon.audio.notes import Notes, shifted
from nexttake.daemon.pco_mamba.composing import Mind
from nexttake.daemon.pco_mamba.engine import BLOCK, Engine, Stream
from nexttake.daemon.service.work import Work


class Draft(NamedTuple):
    work: Work
    seed: int

    def publish(self, index: int = 0) -> Take:
        path, midi_path = self.work.destination.publish(self.work.destination.suffix, ".mid")
        return Take(id=self.work.request.id, index=index, path=str(path), midi=str(midi_path), seed=self.seed)


def draft_midi(work: Work, mind: Mind, notes: Notes, seconds: float) -> Draft:
    with work.destination.writing(".mid") as file:
        file.write(midi.encoded(notes, seconds, work.record(mind.seed), mind.steering.bpm))
    return Draft(work, mind.seed)


def draft_take(
    engine: Engine, stream: Stream, seconds: float, timeline: int, work: Work, watch: Callable[[float], None]
) -> tuple[Draft, Notes, Stream]:
    """Also returns the take's notes, timed from its start, and the stream after it."""
    rate, origin, played = stream.sound.rate, stream.position, []
    frames, block = round(seconds * rate), round(BLOCK * rate)
    with work.destination.writing(work.destination.suffix) as file:
        file.write(wav.header(frames, stream.sound.channels, rate, timeline, work.record(stream.mind.seed)))
        for start in range(0, frames, block):
            watch(start / frames)
            audio, notes, stream = engine.advance(stream, min(block, frames - start))
            file.write(wav.samples(audio))
            played.append(notes)
    notes = shifted(np.concatenate(played), -origin / rate)
    return draft_midi(work, stream.mind, notes, frames / rate), notes, stream
