"""A session's whole history as one take."""

import json
from pathlib import Path

import torch

from nexttake.bridge import VERSION
from nexttake.bridge.client import new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio import destination, midi, wav
from nexttake.daemon.audio.notes import ended_by, merged, shifted
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.sessions.session import Session
from nexttake.daemon.sessions.store import Record, Store
from nexttake.daemon.sessions.unheard import Unheard

TAIL = 2  # seconds


def export(settings: Settings, record: Record, out: Path) -> list[Path]:
    store, label = Store(settings.sessions), Path(destination.file_stem(record.name))
    place = destination.choose(new_id(), label, out, (".wav",), 1, settings.takes)
    notes, end = store.notes(record), record.end
    waiting, seconds = Unheard(store.keys(record.unheard)).phrase()
    if len(waiting):
        notes, end = merged(notes, shifted(ended_by(waiting, seconds), end)), end + seconds
    if not len(notes):
        raise NexttakeError(f"The session {record.name!r} has no notes yet; play or listen first.")
    engine = Engine.of(settings, torch.device("cpu"))
    session = Session(engine, store, record.name)
    mind = session.stream().mind._replace(upcoming=None)
    stream, rate = engine.resume(session.sound(), mind, session.silence()), session.sound().rate
    frames, block = round((end + TAIL) * rate), round(engine.block * rate)
    made = json.dumps({"nexttake": VERSION, "request": "export", "session": record.name})
    try:
        with place.writing(place.suffix) as file:
            file.write(wav.header(frames, stream.sound.channels, rate, 0, made))
            given = 0
            for start in range(0, frames, block):
                due = int((notes["onset"] < (start + 2 * block) / rate).sum())  # the stream plays a little ahead
                stream, given = engine.given(stream, notes[given:due]), due
                audio, _, stream = engine.advance(stream, min(block, frames - start))
                file.write(wav.samples(audio))
        with place.writing(".mid") as file:
            file.write(midi.encoded(notes, frames / rate, made, record.controls.bpm))
        destination.publish(moves := place.moves([place.draft(place.suffix), place.draft(".mid")]))
        return list(moves.values())
    finally:
        place.discard()
