"""Standard MIDI files <-> notes."""

import io
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any

import mido
import numpy as np

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.keyboard import Keyboard
from nexttake.daemon.audio.notes import NO_NOTES, Notes, ended_by, shifted
from nexttake.daemon.audio.region import check_span

MOST_BYTES = 4 * 2**20
DRUMS, SUSTAIN, ALL_NOTES_OFF = 9, 64, (120, 123)
RESOLUTION, DEFAULT_BPM = 960, 120


def is_midi(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"MThd"


def _timed(file: mido.MidiFile) -> Iterator[tuple[float, Any]]:
    """Every message with its time in seconds."""
    events = [
        (tick, message)
        for track in file.tracks
        for tick, message in zip(accumulate(message.time for message in track), track, strict=True)
    ]
    division = file.ticks_per_beat
    period = 0.5 / division if division > 0 else 1 / (-(division >> 8) * (division & 255))  # negative means SMPTE
    since_tick, since = 0, 0.0
    for tick, message in sorted(events, key=lambda event: event[0]):
        now = since + (tick - since_tick) * period
        if message.type == "set_tempo" and division > 0:
            since_tick, since, period = tick, now, message.tempo / 1e6 / division
        yield now, message


def _played(file: mido.MidiFile) -> tuple[Notes, float]:
    """The notes with the sustain pedal applied, and the file's length."""
    keyboards: dict[int, Keyboard] = defaultdict(Keyboard)
    now = 0.0
    for now, message in _timed(file):
        if (channel := getattr(message, "channel", DRUMS)) == DRUMS:
            continue
        if message.type in ("note_on", "note_off"):
            keyboards[channel].key(now, message.note, message.velocity * (message.type == "note_on"))
        elif message.is_cc(SUSTAIN):
            keyboards[channel].pedal(now, message.value)
        elif message.type == "control_change" and message.control in ALL_NOTES_OFF:
            keyboards[channel].lift(now)
    notes = np.concatenate([NO_NOTES, *(keyboard.take() for keyboard in keyboards.values())])
    return np.sort(notes, order=["onset", "pitch"]), now


def check_size(path: Path) -> None:
    """A note takes at least six bytes, so this bounds their number before any is read."""
    if path.stat().st_size > MOST_BYTES:
        raise NexttakeError(f"{path} is larger than {MOST_BYTES >> 20} MiB; export a part of it.")


def read_region(path: Path, start: float, end: float | None) -> tuple[Notes, float]:
    """The notes that start in the region, timed from its start, and its length. Its end may lie past the file's."""
    check_size(path)
    try:
        file = mido.MidiFile(path, clip=True)
        notes, length = _played(file)
    except Exception:  # mido raises half a dozen kinds
        raise NexttakeError(f"{path} is a truncated or damaged MIDI file; export it again.") from None
    if file.type == 2:
        raise NexttakeError(f"{path} is a MIDI file of type 2, with separate songs; export it as type 0 or 1.")
    if len(notes):
        check_span(path, start, None, length)
    end = length if end is None else end
    notes = notes[(notes["onset"] >= start - 1e-6) & (notes["onset"] < end - 1e-6)]
    notes["length"][notes["onset"] + notes["length"] > end + 1e-6] = math.inf
    return shifted(notes, -start), end - start


def encoded(notes: Notes, seconds: float, record: str, bpm: float | None = None) -> bytes:
    """A type 0 file exactly `seconds` long. A note ends at the latest when its key is struck again."""
    tempo = mido.bpm2tempo(bpm or DEFAULT_BPM)
    ticks, events = RESOLUTION * 1e6 / tempo, []
    last = round(seconds * ticks)
    next_strike: dict[int, int] = {}
    for onset, length, pitch, velocity in ended_by(notes, seconds)[::-1].tolist():
        on = min(round(onset * ticks), last - 1)
        off = min(max(round((onset + length) * ticks), on + 1), next_strike.get(pitch, last))
        if on < off:
            events += [(on, velocity, pitch), (off, 0, pitch)]
            next_strike[pitch] = on
    track = mido.MidiTrack([mido.MetaMessage("text", text=record), mido.MetaMessage("set_tempo", tempo=tempo)])
    now = 0
    for tick, velocity, pitch in sorted(events):
        kind = "note_on" if velocity else "note_off"
        track.append(mido.Message(kind, skip_checks=True, note=pitch, velocity=velocity, time=tick - now))
        now = tick
    track.append(mido.MetaMessage("end_of_track", time=last - now))
    data = io.BytesIO()
    mido.MidiFile(type=0, ticks_per_beat=RESOLUTION, tracks=[track]).save(file=data)
    return data.getvalue()
