"""Sessions without a loudspeaker, over real UDP."""

from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from filelock import FileLock

from nexttake.bridge.client import new_id
from nexttake.bridge.protocol import Next, Note, Pedal
from nexttake.daemon.audio import midi, wav
from nexttake.daemon.audio.key_log import ROW
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.research.rig import worker_of
from nexttake.daemon.sessions import snapshot
from nexttake.daemon.sessions.session import Session
from nexttake.daemon.sessions.store import Store
from nexttake.daemon.sessions.unheard import Unheard
from support import PHRASE, PHRASE_PITCHES, RATE, decibels, eventually, gone, play, read, run, submit

FORMAT_1 = Path(__file__).with_name("format-1")


class Talk:
    def __init__(self, osc, name=None):
        self.osc, self.name = osc, name or new_id()

    def ask(self, verb, *values):
        replies = self.osc.ask(f"session/{self.name}/{verb}", new_id(), *values)
        assert replies[-1][0] == "done", replies
        return replies[1]

    def tell(self, verb, *values):
        self.osc.send(f"session/{self.name}/{verb}", *values)

    def next(self, seconds, *options):
        return read(self.ask("next", str(seconds), *options)[3])[0]

    def notes(self, seconds):
        return midi.read_region(Path(self.ask("next", seconds)[5]), 0, None)[0]

    def fork(self, *options):
        other = Talk(self.osc)
        self.ask("fork", other.name, *options)
        return other


@pytest.fixture
def talk(osc, prompt):
    opened = Talk(osc)
    opened.ask("listen", prompt, "seed", 1)
    return opened


def same(a, b):
    return a.shape == b.shape and np.abs(a - b).max() < 1e-5


def test_stretches_equal_one_long_stretch_across_a_restart(fresh, connect, prompt):
    fresh.start()
    talk = Talk(connect(fresh))
    talk.ask("listen", prompt, "seed", 3)
    whole, stretches = talk.fork().next(6), [talk.next(0.01), talk.next(2.49)]
    fresh.stop()
    fresh.start()
    last = talk.ask("next", 3.5)
    assert same(np.concatenate([*stretches, read(last[3])[0]]), whole)
    assert wav.time_reference(Path(last[3])) == 6.5 * RATE
    assert same(read(talk.osc.ask("continue", "c", prompt, 6, "seed", 3)[1][3])[0], whole)


def test_rewind_and_other_futures(talk):
    first, second, _ = (talk.next(2) for _ in range(3))
    talk.ask("rewind", 2)
    other = talk.fork("seed", 9)
    assert same(talk.next(2), second)
    assert not same(other.next(2), second)
    assert not same(talk.next(2, "again", 1, "seed", 5), second)
    assert "only 2 stretches" in talk.osc.ask(f"session/{talk.name}/rewind", new_id(), 3)[-1][3]
    talk.ask("rewind", 2, "seed", 1)
    assert same(talk.next(2), first)


def test_listening_follows_on_in_the_sessions_own_format(talk, daemon, tmp_path):
    talk.next(1)
    soundfile.write(tmp_path / "mono.wav", PHRASE[4 * RATE : 7 * RATE : 2, 0], RATE // 2)
    (tmp_path / "low.mid").write_bytes(
        midi.encoded(notes_of(np.arange(200) / 5, 0.2, np.resize([36, 43, 40, 48], 200), 60), 40, "")
    )
    talk.ask("listen", tmp_path / "mono.wav")
    assert talk.next(1).shape == (RATE, 2)
    talk.ask("listen", tmp_path / "low.mid")
    assert talk.notes(8)["pitch"].mean() < 52
    store = Store(daemon.settings.sessions)
    assert [step.end for step in store.open(talk.name).steps] == pytest.approx([4, 5, 8, 9, 49, 57])
    assert list(store.notes(store.open(talk.name))["pitch"][:18]) == PHRASE_PITCHES[:18]


def test_requests_run_in_the_order_sent(osc, prompt):
    talk = Talk(osc)
    talk.tell("listen", new_id(), prompt, "seed", 0)
    for key in ("F# major", "C"):
        talk.tell("key", key)
        talk.tell("next", new_id(), 9)
    takes = [reply for _ in range(3) for reply in osc.until("done", "error") if reply[0] == "take"]
    sharp, natural = (midi.read_region(Path(take[5]), 0.1, None)[0]["pitch"] % 12 for take in takes)
    assert set(sharp) <= {6, 8, 10, 11, 1, 3, 5}
    assert set(natural) <= {0, 2, 4, 5, 7, 9, 11}


def test_sessions_take_turns_in_a_batch_and_play_as_they_would_alone(talk):
    first, second, third = talk.fork(), talk.fork("seed", 2), talk.fork("seed", 3)
    expected = {first.name: first.fork().next(6), second.name: second.fork().next(4)}
    third.tell("next", long := new_id(), 3000)
    talk.osc.until("progress")
    first.tell("next", first.name, 6)
    second.tell("next", second.name, 4)
    takes = [talk.osc.until("take")[-1] for _ in expected]
    talk.osc.send("cancel", long)
    assert talk.osc.until("error")[-1][1:3] == [long, "cancelled"]
    assert all(same(read(take[3])[0], expected[take[1]]) for take in takes)


def test_piano_room_and_ending(talk):
    talk.next(1)
    wet, other, plain = talk.fork(), talk.fork(), talk.fork()
    wet.tell("room", 15)
    other.tell("piano", "fluidr3")
    for one in (wet, other, plain):
        one.tell("ending", 3)
    wet, other, plain = (one.next(5) for one in (wet, other, plain))
    assert decibels(wet[:200] - plain[:200]) < decibels(plain) - 40  # no click
    assert decibels(other - plain) > decibels(plain) - 10
    tail = slice(round(2.85 * RATE), 3 * RATE)
    assert decibels(wet[tail]) > decibels(plain[tail]) + 2
    assert decibels(plain[4 * RATE :]) < decibels(plain) - 35


def test_notes_open_a_session(osc):
    talk = Talk(osc)
    assert "heard nothing" in osc.ask(f"session/{talk.name}/next", new_id(), 1)[-1][3]
    for i in range(24):
        talk.tell("note", (78, 82, 85, 90)[i % 4], 100, "age", 6 - i / 4)
        talk.tell("note", (78, 82, 85, 90)[i % 4], 0.0, "age", 5.8 - i / 4)
    take = talk.ask("next", 8, "seed", 1)
    notes = midi.read_region(Path(take[5]), 0, None)[0]
    assert (soundfile.info(take[3]).samplerate, soundfile.info(take[3]).channels) == (48000, 2)
    assert notes["pitch"].mean() > 72
    assert len(notes) / 8 == pytest.approx(4, rel=0.5)


def test_notes_that_wait_for_a_job_are_exported_and_outlast_a_kill(fresh, connect, tmp_path):
    fresh.start()
    talk, store = Talk(connect(fresh)), Store(fresh.settings.sessions)
    keys = [(60, 90, 30), (60, 0, 25), (64, 70, 20), (67, 50, 10), (67, 0, 0)]
    for key, velocity, age in keys:
        talk.tell("note", key, velocity, "age", age)
    eventually(lambda: (record := store.find(talk.name)) and len(store.keys(record.unheard)) == len(keys) * ROW.size)
    audio, notes = run(fresh.settings, "sessions", "export", talk.name, "-o", tmp_path).stdout.split()
    assert midi.read_region(Path(notes), 0, None)[0]["pitch"].tolist() == [60, 64, 67]
    assert decibels(read(audio)[0][:RATE]) > -50
    worker_of(fresh, "live").kill()
    for _ in range(2):
        talk.next(1)
    record = store.open(talk.name)
    assert [step.kind for step in record.steps] == ["heard", "stretch", "stretch"]
    assert store.notes(record)[["pitch", "velocity"]][:3].tolist() == [(60, 90), (64, 70), (67, 50)]
    assert not list(fresh.settings.sessions.glob("*.keys"))


@pytest.mark.parametrize("last", [("temperature", 0.9), ("close",)])
def test_a_stretch_that_the_journal_missed_counts_once_and_before_later_notes(fresh, connect, prompt, last):
    fresh.start()
    talk, store = Talk(connect(fresh)), Store(fresh.settings.sessions)
    talk.ask("listen", prompt)
    daemon, job = psutil.Process(fresh.status().pid), Next(id="missed", session=talk.name, seconds=1)
    with FileLock(fresh.settings.sessions / "lock"):  # the job cannot end yet
        submit(fresh, job)
        talk.tell("note", 99, 80)
        talk.tell(*last)
        Talk(talk.osc).tell("piano", "none such")  # the worker answers once it has all that came before
        talk.osc.until("error")
        daemon.suspend()
    eventually(lambda: store.open(talk.name).ends_with(job.id) or len(store.open(talk.name).steps) > 2)
    daemon.kill()
    eventually(lambda: gone(daemon))
    assert len(read(fresh.takes(job)[0].path)[0]) == RATE
    talk.next(1)
    record = store.open(talk.name)
    assert [step.kind for step in record.steps] == ["heard", "stretch", "heard", "stretch"]
    assert (record.steps[1].end, 99) in store.notes(record)[["onset", "pitch"]].tolist()


def test_the_pedal_stays_down_across_a_job():
    unheard = Unheard()
    unheard.add(Pedal(session="s", value=127), 5)
    unheard = unheard.after_hearing()
    for when, gesture in enumerate(
        [Note(session="s", key=60, velocity=v) for v in (80, 0)] + [Pedal(session="s", value=0)]
    ):
        unheard.add(gesture, 10 + when)
    notes, seconds = Unheard(unheard.rows + b"torn").phrase()
    assert (notes.tolist(), seconds) == ([(0, 2, 60, 80)], 1)


def test_bad_gestures_are_answered(talk):
    for verb, value, said in [
        ("density", 99, "density cannot be"),
        ("piano", "harp", "no piano"),
        ("dance", 1, "Unknown"),
    ]:
        talk.tell(verb, value)
        assert said in talk.osc.until("error")[-1][3]
    assert len(talk.next(1)) == RATE


def test_names_stay_names(osc, daemon, prompt):
    before = set(daemon.settings.home.parent.iterdir())
    for name in ("..", "a\\..\\..", "CON", "Étude*"):
        Talk(osc, name).ask("listen", prompt)
    assert Path(Talk(osc, "E\u0301TUDE*").ask("next", 1)[3]).parent == daemon.settings.takes
    assert "no / " in osc.ask("session/../../x/listen", new_id(), prompt)[-1][3]
    assert "already" in osc.ask("session/../fork", new_id(), "con")[-1][3]
    assert set(daemon.settings.home.parent.iterdir()) == before


def test_the_sessions_command(talk, daemon, tmp_path):
    talk.next(2)
    settings, states = daemon.settings, len(list(daemon.settings.sessions.glob("*.safetensors")))
    assert run(settings, "sessions", "fork", talk.name, "Kept copy").returncode == 0
    assert run(settings, "sessions", "delete", talk.name).returncode == 0
    listed = run(settings, "sessions").stdout
    assert ("Kept copy" in listed, talk.name in listed) == (True, False)
    audio, notes = run(settings, "sessions", "export", "kept COPY", "-o", tmp_path / "all.wav").stdout.split()
    assert decibels(read(audio)[0][: 4 * RATE]) == pytest.approx(decibels(PHRASE[: 4 * RATE]), abs=2)
    assert list(midi.read_region(Path(notes), 0, None)[0]["pitch"][:18]) == PHRASE_PITCHES[:18]
    run(settings, "sessions", "delete", "Kept copy")
    assert len(list(settings.sessions.glob("*.safetensors"))) <= states - 2
    assert "heard nothing" in talk.osc.ask(f"session/{talk.name}/next", new_id(), 1)[-1][3]


def test_notes_for_a_deleted_session_begin_a_new_one(talk, daemon):
    (store := Store(daemon.settings.sessions)).delete(talk.name)
    talk.tell("note", 99, 80)
    talk.next(1)
    assert store.notes(store.open(talk.name))["pitch"][0] == 99


def test_after_the_weights_change_the_notes_are_replayed(talk, daemon, engine, monkeypatch):
    expected = talk.fork().next(12)
    monkeypatch.setattr(snapshot, "engine_stamp", lambda engine: "other weights")
    stream = Session(engine, Store(daemon.settings.sessions), talk.name).stream()
    audio, notes, _ = play(engine, stream, 12 * RATE)
    assert decibels(audio) == pytest.approx(decibels(expected), abs=3)
    assert np.isin(notes["pitch"] % 12, [0, 2, 4, 5, 7, 9, 11]).mean() > 0.8


def test_a_session_of_format_1_opens_whole(engine):
    store = Store(FORMAT_1)
    session = Session(engine, store, "étude")
    assert (session.record.controls.density, [step.kind for step in session.record.steps]) == (3, ["heard"])
    assert list(store.notes(session.record)["pitch"]) == PHRASE_PITCHES[:18]
    audio, notes, _ = play(engine, session.stream(), 10 * RATE)
    assert decibels(audio) == pytest.approx(decibels(PHRASE), abs=5)
    assert len(notes) == pytest.approx(30, rel=0.4)
