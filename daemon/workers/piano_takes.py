"""Writes a stretch of a stream as a take, with its MIDI."""

from collections.abc import Callable

import numpy as np

from nexttake.bridge.protocol import Take
from nexttake.daemon.audio import midi, wav
from nexttake.daemon.audio.notes import Notes, shifted
from nexttake.daemon.pco_mamba.composing import Mind
from nexttake.daemon.pco_mamba.engine import BLOCK, Engine, Stream
from nexttake.daemon.workers.work import Work


def draft_midi(work: Work, mind: Mind, notes: Notes, seconds: float, index: int = 0) -> Take:
    """Completes a take whose audio has been drafted."""
    with work.destination.writing(".mid", index) as file:
        file.write(midi.encoded(notes, seconds, work.record(mind.seed), mind.steering.bpm))
    return work.drafted(index, index, {"path": work.destination.suffix, "midi": ".mid"}, seed=mind.seed)


def draft_take(
    engine: Engine,
    stream: Stream,
    seconds: float,
    timeline: int,
    work: Work,
    watch: Callable[[float], None],
    index: int = 0,
) -> tuple[Take, Notes, Stream]:
    """Also returns the take's notes, timed from its start, and the stream after it."""
    rate, origin, played = stream.sound.rate, stream.position, []
    frames, block = round(seconds * rate), round(BLOCK * rate)
    with work.destination.writing(work.destination.suffix, index) as file:
        file.write(wav.header(frames, stream.sound.channels, rate, timeline, work.record(stream.mind.seed)))
        for start in range(0, frames, block):
            watch(start / frames)
            audio, notes, stream = engine.advance(stream, min(block, frames - start))
            file.write(wav.samples(audio))
            played.append(notes)
    notes = shifted(np.concatenate(played), -origin / rate)
    return draft_midi(work, stream.mind, notes, frames / rate, index), notes, stream
