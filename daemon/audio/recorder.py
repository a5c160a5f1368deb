"""The take of a playing session. What was played cannot be made again, so its drafts can be used at every moment.

The audio is a whole WAV file. A MIDI file cannot simply grow, so the notes are logged: in one draft the tempo and a
`NoteLog` of those played, and in another the musician's `KeyLog`.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import soundfile

from nexttake.daemon.audio import midi, wav
from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.audio.destination import Destination
from nexttake.daemon.audio.key_log import KeyLog
from nexttake.daemon.audio.notes import NO_NOTES, NoteLog, Notes, merged, within

PLAYED, HEARD, TEMPO = ".played", ".heard", struct.Struct("<d")


def _restart(file: IO[bytes], header: bytes) -> None:
    file.seek(0)
    file.write(header)
    file.seek(0, os.SEEK_END)


class Recorder:
    def __init__(self, drafts: list[IO[bytes]], channels: int, rate: int, timeline: int, record: str) -> None:
        self._audio, self._played, self._heard = drafts
        self._channels, self._rate, self._timeline, self._record, self._frames = channels, rate, timeline, record, 0
        self.seal()

    @property
    def seconds(self) -> float:
        return self._frames / self._rate

    def write(self, audio: Floats) -> None:
        self._frames += self._audio.write(wav.samples(audio)) // (4 * self._channels)

    def note(self, played: NoteLog, heard: KeyLog, bpm: float | None) -> None:
        _restart(self._played, TEMPO.pack(bpm or 0))
        self._played.write(played.since(self._played.tell() - TEMPO.size))
        self._heard.write(heard.rows[self._heard.tell() :])

    def seal(self) -> None:
        """Makes the audio so far readable. It needs no room on the disk."""
        _restart(self._audio, wav.header(self._frames, self._channels, self._rate, self._timeline, self._record))


@contextmanager
def recording(destination: Destination, channels: int, rate: int, timeline: int, record: str) -> Iterator[Recorder]:
    """The drafts are unbuffered, and kept whatever happens."""
    with ExitStack() as stack:
        paths = map(destination.draft, (destination.suffix, PLAYED, HEARD))
        drafts: list[IO[bytes]] = [stack.enter_context(path.open("xb", 0)) for path in paths]
        yield (recorder := Recorder(drafts, channels, rate, timeline, record))
        recorder.seal()
        os.fsync(drafts[0].fileno())


def drop_logs(destination: Destination) -> None:
    """Once no MIDI draft is left unfinished, and the session has the notes."""
    for kind in (PLAYED, HEARD):
        destination.draft(kind).unlink(missing_ok=True)


class Salvage(NamedTuple):
    files: dict[str, Path]  # drafts, by a take's keys
    notes: Notes = NO_NOTES  # those played and those heard
    seconds: float = 0


def salvaged(destination: Destination) -> Salvage | None:
    """What a dead worker left."""
    found = {Path(path.stem).suffix: path for path in destination.drafts()}
    if not (audio := found.get(destination.suffix)) or not audio.stat().st_size:
        return None
    if PLAYED not in found:  # the worker had finished
        return Salvage({"path": audio} | ({"midi": found[".mid"]} if ".mid" in found else {}))
    try:
        with soundfile.SoundFile(audio) as sound:
            seconds, record = sound.frames / sound.samplerate, sound.comment
        log = found[PLAYED].read_bytes()
        played = within(NoteLog.of_bytes(log[TEMPO.size :]).all(), seconds)
        heard = KeyLog(found[HEARD].read_bytes()).notes(seconds)
    except (OSError, KeyError, soundfile.SoundFileError):  # the audio goes alone
        return Salvage({"path": audio})
    files, draft = {"path": audio}, found.get(".mid", destination.draft(".mid"))
    with suppress(OSError, struct.error):  # the disk is full, or the log ends within its tempo
        draft.write_bytes(midi.encoded(played, seconds, record, *TEMPO.unpack_from(log)))
        files["midi"] = draft
    return Salvage(files, merged(played, heard), seconds)
