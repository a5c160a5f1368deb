"""Requests and replies, over real UDP to a real daemon."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile

from nexttake.bridge import VERSION
from nexttake.bridge.client import new_id
from nexttake.daemon.audio import midi, wav
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.audio.resample import resample
from support import PHRASE, PHRASE_PITCHES, RATE, decibels, needs, read


def pairs(take):
    return dict(zip(take[4::2], take[5::2], strict=True))


def record(take):
    with soundfile.SoundFile(take[3]) as file:
        return json.loads(file.comment)


def test_ping_and_presets(osc):
    osc.send("ping")
    assert osc.receive() == ["pong", VERSION, "cpu"]
    osc.send("presets")
    assert osc.receive()[:3] == ["preset", "adventurous", "continue"]


def test_a_continuation(osc, daemon, prompt):
    job, before = new_id(), prompt.read_bytes()
    osc.send("continue", job, prompt, 6.5, "start", 0.5, "end", "3.5")
    assert osc.receive() == ["accepted", job, 0]
    with closing(sqlite3.connect(daemon.settings.journal)) as journal:
        assert journal.execute("SELECT count(*) FROM jobs WHERE id = ?", (job,)).fetchone() == (1,)
    *progress, take, done = osc.until("done", "error")
    assert done == ["done", job]
    assert [reply[2] for reply in progress] == sorted(reply[2] for reply in progress)
    assert {reply[3] for reply in progress} == {"listening", "playing"}
    assert take[:4] == ["take", job, 0, str(prompt.with_name("prompt-take-1.wav"))]
    audio, rate = read(take[3])
    assert (audio.shape, rate, wav.time_reference(Path(take[3]))) == ((6.5 * RATE, 2), RATE, 3.5 * RATE)
    notes, seconds = midi.read_region(Path(pairs(take)["midi"]), 0, None)
    assert len(notes) > 10
    assert seconds == pytest.approx(6.5)
    assert record(take).items() >= {"seed": pairs(take)["seed"], "path": "prompt.wav", "end": 3.5}.items()
    assert prompt.read_bytes() == before


def test_each_of_several_takes_is_made_again_by_its_seed(osc, prompt):
    takes = osc.ask("continue", new_id(), prompt, 3, "takes", 3, "seed", str(2**40))[1:-1]
    assert [(take[2], pairs(take)["seed"]) for take in takes] == [(i, str(2**40 + i)) for i in range(3)]
    assert len({read(take[3])[0].tobytes() for take in takes}) == 3
    again = osc.ask("continue", new_id(), prompt, 3, "seed", pairs(takes[2])["seed"])[1]
    assert np.array_equal(read(again[3])[0], read(takes[2][3])[0])


def test_a_request_beats_its_preset(osc, prompt):
    take = osc.ask("continue", new_id(), prompt, 1, "preset", "ballad", "density", 7)[1]
    assert record(take).items() >= {"style": "pop", "density": 7}.items()


def test_a_repeat_makes_no_second_job(osc, daemon, connect, prompt):
    job = new_id()
    first = osc.ask("continue", job, prompt, 1)
    assert osc.ask("continue", job, prompt, "1.0") == connect(daemon).ask("job", job) == first
    assert len(list(prompt.parent.glob("prompt-take*"))) == 2
    assert "another request" in osc.ask("continue", job, prompt, 2)[0][3]
    assert osc.ask("job", "never sent")[0][:3] == ["error", "never sent", "unknown"]


@needs("oscsend")
def test_oscsend_with_a_reply_port(osc, daemon, prompt):
    send = ["oscsend", "127.0.0.1", str(daemon.settings.port), "/nexttake/continue", "fSfsf"]
    subprocess.run([*send, "41", prompt, "1", "reply", str(osc.port)], check=True)
    assert osc.until("done", "error")[-1] == ["done", "41"]
    subprocess.run([*send, "42", prompt, "-1", "reply", str(osc.port)], check=True)
    assert osc.receive()[:3] == ["error", "42", "invalid"]


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [("a.aiff", 8000, 1), ("ü 'b',\n*.flac", 192000, 2), ("c.wav", 22050, 6), ("d.mp3", 48000, 2)],
)
def test_a_take_has_its_prompts_rate_channels_and_level(osc, tmp_path, name, rate, channels):
    audio = np.tile(resample(PHRASE[: 6 * RATE], RATE, rate), 3)[:, :channels]
    soundfile.write(tmp_path / name, audio, rate)
    take, take_rate = read(osc.ask("continue", new_id(), tmp_path / name, 6, "seed", 0)[1][3])
    assert (take.shape, take_rate) == ((6 * rate, channels), rate)
    assert abs(decibels(take) - decibels(audio)) < 4


def test_a_transcription_can_be_continued_as_midi(osc, prompt):
    path = Path(osc.ask("transcribe", new_id(), prompt)[1][3])
    notes, seconds = midi.read_region(path, 0, None)
    assert (list(notes["pitch"]), seconds) == (PHRASE_PITCHES[:18], 4)
    take = osc.ask("continue", new_id(), path, 3, "end", 3.9, "seed", 0)[1]
    audio, rate = read(take[3])
    assert (audio.shape, rate, wav.time_reference(Path(take[3]))) == ((144000, 2), 48000, 187200)
    assert decibels(audio[:100]) > decibels(audio) - 15  # its notes ring on


def test_a_midi_prompt_that_ends_in_a_long_rest(osc, tmp_path):
    (tmp_path / "a.mid").write_bytes(midi.encoded(notes_of([0, 0.5], 0.2, [60, 64], 80), 60, ""))
    audio, _ = read(osc.ask("continue", new_id(), tmp_path / "a.mid", 3, "seed", 0)[1][3])
    assert -45 < decibels(audio) < -15


def test_a_read_only_source_folder_sends_the_take_home(osc, daemon, prompt):
    prompt.parent.chmod(0o555)
    assert Path(osc.ask("continue", new_id(), prompt, 1)[1][3]).parent == daemon.settings.takes
    prompt.parent.chmod(0o755)


def with_nan(path):
    audio, rate = read(path)
    audio[-9, 1] = np.nan
    soundfile.write(path, audio, rate, "FLOAT")


BAD_FILES = {
    "does not exist": lambda path: path.unlink(),
    "is empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:400_000]),
    "not audio": lambda path: path.write_text("Verse, chorus, verse" * 99),
    "not finite": with_nan,
    "holds no audio": lambda path: soundfile.write(path, np.zeros(0), RATE),
    "No piano note": lambda path: soundfile.write(path, np.zeros(RATE), RATE),
    "rate of 4000": lambda path: soundfile.write(path, PHRASE[:RATE], 4000),
    "not a regular file": lambda path: (path.unlink(), getattr(os, "mkfifo", os.mkdir)(path)),
    "damaged MIDI|MIDI already": lambda path: path.write_bytes(b"MThd\0\0"),
}


def assert_refused(osc, folder, said, *request):
    before = set(folder.rglob("*"))
    kind, job, code, message = osc.ask(*request)[-1]
    assert (kind, job, code) == ("error", request[1], "invalid")
    assert any(words in message for words in said.split("|"))
    assert "\n" not in message
    assert set(folder.rglob("*")) == before


@pytest.mark.parametrize("said", BAD_FILES)
def test_a_bad_file(osc, prompt, said):
    BAD_FILES[said](prompt)
    assert_refused(osc, prompt.parent, said, "continue", new_id(), prompt, 1)
    assert_refused(osc, prompt.parent, said, "transcribe", new_id(), prompt)


def test_bad_options_and_packets_leave_the_daemon_serving(osc, prompt, tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    for said, options in {
        "Unknown option": ("colour", "red"),
        "takes cannot be 0": ("takes", 0),
        "no preset": ("preset", "nothing"),
        "no piano 'harp'": ("piano", "harp"),
        "only 4.000 s": ("start", 9),
        "No piano note": ("start", 1, "end", "1.000001"),
        "not writable": ("out", tmp_path / "locked/a.wav"),
        "does not exist": ("out", tmp_path / "nowhere/a.wav"),
        "name a .wav": ("out", tmp_path / ".bashrc"),
        "too long": ("out", tmp_path / ("x" * 300 + ".wav")),
    }.items():
        assert_refused(osc, tmp_path, said, "continue", new_id(), prompt, 1, *options)
    assert_refused(osc, tmp_path, "Unknown address", "*", new_id())
    for packet in (b"", b"\xff" * 60000, b"#bundle\0" + b"\xff" * 12):
        osc.link.sendto(packet, osc.daemon)
    assert osc.ask("continue", new_id(), prompt, 1)[-1][0] == "done"


def test_a_running_job_leaves_the_daemon_free_and_can_be_cancelled(osc, daemon, connect, prompt):
    running, waiting, other = new_id(), new_id(), connect(daemon)
    osc.send("continue", running, prompt, 3600)
    osc.until_playing()
    other.send("ping")
    assert other.receive()[0] == "pong"
    other.send("continue", waiting, prompt, 1)
    assert other.receive() == ["accepted", waiting, 1]
    assert other.ask("cancel", waiting)[-1][:3] == ["error", waiting, "cancelled"]
    assert daemon.cancel(running)
    *progress, last = osc.until("done", "error")
    assert last[:3] == ["error", running, "cancelled"]
    assert all(reply[2] < 0.2 for reply in progress)
    assert list(prompt.parent.iterdir()) == [prompt]
