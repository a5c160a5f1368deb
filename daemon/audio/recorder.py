"""The take of a playing session. What was played cannot be made again, so its drafts can be used at every moment.

The audio is a whole WAV file. A MIDI file cannot simply grow, so the notes are logged: the tempo, then a `NoteLog`.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import soundfile

from nexttake.daemon.audio import midi, wav
from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.audio.destination import Destination
from nexttake.daemon.audio.notes import NoteLog

LOG, TEMPO = ".notes", struct.Struct("<d")


def _restart(file: IO[bytes], header: bytes) -> None:
    file.seek(0)
    file.write(header)
    file.seek(0, os.SEEK_END)


class Recorder:
    def __init__(self, audio: IO[bytes], log: IO[bytes], channels: int, rate: int, timeline: int, record: str) -> None:
        self._audio, self._log, self._channels, self._rate = audio, log, channels, rate
        self._timeline, self._record, self._frames = timeline, record, 0
        self.seal()

    @property
    def seconds(self) -> float:
        return self._frames / self._rate

    def write(self, audio: Floats) -> None:
        self._frames += self._audio.write(wav.samples(audio)) // (4 * self._channels)

    def note(self, played: NoteLog, bpm: float | None) -> None:
        _restart(self._log, TEMPO.pack(bpm or 0))
        self._log.write(played.since(self._log.tell() - TEMPO.size))

    def seal(self) -> None:
        """Makes the audio so far readable. It needs no room on the disk."""
        _restart(self._audio, wav.header(self._frames, self._channels, self._rate, self._timeline, self._record))


@contextmanager
def recording(destination: Destination, channels: int, rate: int, timeline: int, record: str) -> Iterator[Recorder]:
    """The drafts are unbuffered, and kept whatever happens."""
    with ExitStack() as stack:
        audio, log = (stack.enter_context(destination.draft(kind).open("xb", 0)) for kind in (destination.suffix, LOG))
        yield (recorder := Recorder(audio, log, channels, rate, timeline, record))
        recorder.seal()
        os.fsync(audio.fileno())


def drop_log(destination: Destination) -> None:
    """Once no MIDI draft is left unfinished."""
    destination.draft(LOG).unlink(missing_ok=True)


def _logged_midi(log: Path, audio: Path) -> bytes:
    data = log.read_bytes()
    with soundfile.SoundFile(audio) as sound:
        seconds, record = sound.frames / sound.samplerate, sound.comment
    notes = NoteLog.of_bytes(data[TEMPO.size :]).all()
    return midi.encoded(notes[notes["onset"] < seconds], seconds, record, *TEMPO.unpack_from(data))


def salvaged(destination: Destination) -> dict[str, Path]:
    """The drafts that a dead worker left, by a take's keys."""
    found = {Path(path.stem).suffix: path for path in destination.drafts() if path.stat().st_size}
    if not (audio := found.get(destination.suffix)):
        return {}
    if log := found.get(LOG):  # then a MIDI draft may be unfinished
        draft = found.pop(".mid", destination.draft(".mid"))
        with suppress(OSError, soundfile.SoundFileError, struct.error):  # the audio goes alone
            draft.write_bytes(_logged_midi(log, audio))
            found[".mid"] = draft
    return {"path": audio} | ({"midi": found[".mid"]} if ".mid" in found else {})
