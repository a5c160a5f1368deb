"""Writes stretches of streams as takes, with their MIDI."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol

import numpy as np

from nexttake.bridge.protocol import Take
from nexttake.daemon.audio import midi, wav
from nexttake.daemon.audio.notes import Notes, shifted
from nexttake.daemon.pco_mamba.composing import Mind
from nexttake.daemon.pco_mamba.engine import Advanced, Stream
from nexttake.daemon.workers.work import Work


class Advancer(Protocol):
    """The engine, or what stands between it and a session."""

    block: float

    def advance_each(self, streams: list[Stream], frames: list[int]) -> list[Advanced]: ...


def draft_midi(work: Work, mind: Mind, notes: Notes, seconds: float, index: int = 0) -> Take:
    """Completes a take whose audio has been drafted."""
    with work.destination.writing(".mid", index) as file:
        file.write(midi.encoded(notes, seconds, work.record(mind.seed), mind.steering.bpm))
    return work.drafted(index, index, {"path": work.destination.suffix, "midi": ".mid"}, seed=mind.seed)


def draft_takes(
    engine: Advancer,
    streams: dict[int, Stream],
    seconds: float,
    timeline: int,
    work: Work,
    watch: Callable[[float], None],
) -> list[tuple[Take, Notes, Stream]]:
    """`streams` share a sound, and go by take. Also gives each take's notes, timed from its start, and its stream."""
    now, played = list(streams.values()), [list[Notes]() for _ in streams]
    sound, origin = now[0].sound, now[0].position
    frames, size = round(seconds * sound.rate), round(engine.block * sound.rate)
    with ExitStack() as stack:
        files = [stack.enter_context(work.destination.writing(work.destination.suffix, index)) for index in streams]
        for file, stream in zip(files, now, strict=True):
            file.write(wav.header(frames, sound.channels, sound.rate, timeline, work.record(stream.mind.seed)))
        for start in range(0, frames, size):
            watch(start / frames)
            blocks = engine.advance_each(now, [min(size, frames - start)] * len(now))
            for i, (audio, notes, stream) in enumerate(blocks):
                files[i].write(wav.samples(audio))
                played[i].append(notes)
                now[i] = stream
    wholes = [shifted(np.concatenate(notes), -origin / sound.rate) for notes in played]
    return [
        (draft_midi(work, stream.mind, notes, frames / sound.rate, index), notes, stream)
        for index, notes, stream in zip(streams, wholes, now, strict=True)
    ]
