"""The listener and the performer on real recordings whose notes are known."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import Floats, padded
from nexttake.daemon.audio.notes import Notes, shifted
from nexttake.daemon.audio.region import open_region
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import room, sound, voices
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.pco_mamba.networks.performer import HOP, RATE
from nexttake.daemon.pco_mamba.performing import LATENCY
from nexttake.daemon.pco_mamba.survey import survey
from nexttake.daemon.research import transkun_peer
from nexttake.daemon.research.evaluation import signals
from nexttake.daemon.research.evaluation.report import Row, Table, mean
from nexttake.daemon.research.training import corpus

if TYPE_CHECKING:
    from nexttake.daemon.research.evaluation.perception import Clap

PROMPT, MADE, LONGEST = 15, 14, 60  # seconds
SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".aif", ".aiff")
# Whether each has the flow, and the recollection.
PERFORMERS = {"static equaliser": (0, 0), "flow": (1, 0), "recollection": (0, 1), "flow and recollection": (1, 1)}


class Recording(NamedTuple):
    name: str
    mono: Floats  # at the performer's rate
    notes: Notes

    @property
    def second_half(self) -> Floats:
        return self.mono[PROMPT * RATE : (PROMPT + MADE) * RATE]


def recordings(source: Path, most: int) -> list[Recording]:
    """MAESTRO's test split, or each audio file that has a MIDI file of its name: the first minute of each."""
    if any(source.glob("maestro-v*.csv")):
        pairs = [(p.audio, p.notes) for p in corpus.split(corpus.pieces([source]), "test") if p.audio][:most]
    else:
        paths = [p for p in sorted(source.iterdir()) if p.suffix.lower() in SUFFIXES and p.with_suffix(".mid").exists()]
        pairs = [(path, corpus.notes_in(path.with_suffix(".mid"))) for path in paths[:most]]
    found = []
    for path, notes in pairs:
        with open_region(path, 0, LONGEST, lambda: None, may_end_early=True) as region:
            mono = resample(region[:].mean(1), region.rate, RATE)
        if len(mono) >= (PROMPT + MADE) * RATE:
            found.append(Recording(path.stem, mono, notes[notes["onset"] < len(mono) / RATE]))
    if not found:
        raise NexttakeError(
            f"{source} has no recording of {PROMPT + MADE} s with its .mid file; name a folder that has."
        )
    return found


def performed(
    engine: Engine, recording: Recording, notes: Notes, flow: int = 1, recollection: int = 1, piano: str | None = None
) -> Floats:
    """The second half, from these notes and the first half's audio. Raises if no note is heard in that."""
    prompt = recording.mono[: PROMPT * RATE, None]
    facts = survey(prompt, RATE)
    heard, cents = engine.hear(prompt, RATE, facts)
    heard = heard._replace(notes=shifted(notes[notes["onset"] < PROMPT], -PROMPT))
    if not len(heard.notes):
        raise NexttakeError(f"{recording.name} has no note in its first {PROMPT} s.")
    performing = engine.performing.variant(flow, bool(recollection))
    found = sound.of_recording(prompt, RATE, facts, heard, cents, engine.library, piano, performing)
    size = (PROMPT + MADE) * RATE
    dry = voices.dry(engine.library.piano(found.piano), notes, found.cents, 0, size)
    prior = padded(room.convolve(dry, found.response)[:size], after=LATENCY + -size % HOP)
    audio, _ = performing.perform(performing.start(found.tone, 0), found.tone, prior)
    return audio[LATENCY + PROMPT * RATE : LATENCY + size, 0]


def fidelity(made: list[Floats], clips: list[Recording], clap: "Clap | None") -> Row:
    rows = [
        {
            "SDR, dB": signals.sdr(audio, clip.second_half),
            "SSIM": signals.ssim(audio, clip.second_half),
            "mel error, dB": signals.level_errors(audio, clip.second_half)[0],
            "phase error, rad": signals.phase_error(audio, clip.second_half),
            "discontinuities, %": signals.discontinuity_rate(audio),
            "transient SNR, dB": signals.transient_snr(audio, clip.second_half, clip.notes["onset"] - PROMPT),
        }
        for audio, clip in zip(made, clips, strict=True)
    ]
    if not clap:
        return mean(rows)
    from nexttake.daemon.research.evaluation.perception import fad

    halves = made, [clip.second_half for clip in clips]
    return mean(rows) | {"FAD": fad(*(torch.cat([clap.hear(x, RATE).embeddings for x in some]) for some in halves))}


def tables(engine: Engine, clips: list[Recording], clap: "Clap | None") -> Iterator[Table]:
    heard = [engine.transcribe(clip.mono[:, None], RATE) for clip in clips]
    scores = {
        clip.name: {"onset F1": signals.onset_f1(clip.notes, notes)} for clip, notes in zip(clips, heard, strict=True)
    }
    if transkun_peer.IS_INSTALLED:
        transkun = transkun_peer.load()
        for clip in clips:
            theirs = transkun(resample(clip.mono[:, None], RATE, transkun_peer.RATE))
            scores[clip.name]["Transkun's"] = signals.onset_f1(clip.notes, theirs)
    yield Table("Listener", scores | {"mean": mean(list(scores.values()))})

    made = {name: [performed(engine, clip, clip.notes, *parts) for clip in clips] for name, parts in PERFORMERS.items()}
    errors = {
        name: np.mean([signals.level_errors(x, clip.second_half) for x, clip in zip(takes, clips, strict=True)], 0)
        for name, takes in made.items()
    }
    columns = "mel error, dB", "ERB error, dB", "mel, over static", "ERB, over static"
    rows = {name: dict(zip(columns, [*e, *e / errors["static equaliser"]], strict=True)) for name, e in errors.items()}
    yield Table("Performer", rows, f"The true notes, and the first {PROMPT} s of audio, against the next {MADE} s.")

    rows = {
        "nexttake, true notes": fidelity(made["flow and recollection"], clips, clap),
        "nexttake, heard notes": fidelity(
            [performed(engine, *pair) for pair in zip(clips, heard, strict=True)], clips, clap
        ),
        "Griffin-Lim, true magnitudes": fidelity(
            [signals.griffin_lim(clip.second_half) for clip in clips], clips, clap
        ),
        "the recording": mean([{"discontinuities, %": signals.discontinuity_rate(clip.second_half)} for clip in clips]),
    }
    yield Table("Fidelity", rows, "Each against the real second half. The paper's definitions may differ.")
