"""Sessions through real sound servers."""

import io
import os
import subprocess
import sys
import time
import tracemalloc
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import scipy.signal
from pythonosc.osc_message_builder import build_msg

from nexttake.bridge.client import new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Control, Listen, Note, Pedal, Play
from nexttake.daemon.audio import midi, wav
from nexttake.daemon.audio.arrays import rms
from nexttake.daemon.audio.notes import NO_NOTES, notes_of
from nexttake.daemon.audio.recorder import Recorder
from nexttake.daemon.audio.speaker import Speaker
from nexttake.daemon.pco_mamba import live, room, sound
from nexttake.daemon.pco_mamba.steering import Steering
from nexttake.daemon.research import bench_live
from nexttake.daemon.research.rig import worker_of
from nexttake.daemon.sessions.duet import Duet
from nexttake.daemon.sessions.player import Player
from nexttake.daemon.sessions.ports import Ports
from nexttake.daemon.sessions.session import Session
from nexttake.daemon.sessions.store import Store
from support import LONG, PHRASE, RATE, decibels, eventually, needs, no_room, on_linux, play, read

TUNE = [78, 82, 85, 90, 93, 97]


def start(osc, prompt, *options):
    name = f"session/{new_id()}"
    if prompt:
        osc.send(f"{name}/listen", new_id(), prompt, "seed", 0)
    osc.send(f"{name}/play", new_id(), *options)
    until_stage(osc, "playing", "listening")
    return name


def until_stage(osc, *stages):
    while True:
        reply = osc.receive()
        assert reply[0] != "error", reply
        if reply[0] == "progress" and reply[3] in stages and "buffer" in reply:
            return reply


def until_drafted(osc):
    """The drafts are brought up to date before each report."""
    for _ in range(2):
        until_stage(osc, "playing")


def struck(osc, count):
    keys = []
    while len(keys) < count:
        reply = osc.receive()
        keys += [reply[1]] if reply[0].endswith("/note") and reply[2] else []
    return keys


def perform(osc, name):
    """The tune, and then the pause at which the session takes over."""
    osc.send(f"{name}/pause", 0)
    for key in TUNE:
        osc.send(f"{name}/note", key, 90)
        until_stage(osc, "listening")
        osc.send(f"{name}/note", key, 0)
        until_stage(osc, "listening")
    osc.send(f"{name}/pause", 0.5)


def pitches_of(client, name):
    store = Store(client.settings.sessions)
    return store.notes(store.open(name.removeprefix("session/")))["pitch"].tolist()


def test_the_buffer_counts_underruns_and_never_slips_a_channel():
    speaker, random, heard = Speaker(500, 2), np.random.default_rng(0), []
    speaker.is_flowing, frames = True, np.linspace(0.01, 1, 9000, dtype="f4")[:, None] * np.float32([1, -1])
    while speaker.played < len(frames):
        speaker.write(frames[speaker.written :][: min(random.integers(90), 500 - speaker.written + speaker.played)])
        speaker.callback(out := np.full((37, 2), np.nan, "f4"), 37, None, SimpleNamespace(output_underflow=False))
        heard.append(out)
    assert speaker.underruns == sum(not block.all() for block in heard) > 0
    heard = np.concatenate(heard)
    assert np.array_equal(heard[heard.any(1)], frames)


def test_the_device_is_blamed_for_its_own_silence_alone(monkeypatch):
    clock = SimpleNamespace(monotonic=iter([0, 60, 60.5, 61, 61.5, 62, 62.5]).__next__)
    monkeypatch.setattr("nexttake.daemon.audio.speaker.time", clock)
    speaker = Speaker(500, 2)
    for _ in range(5):
        speaker.check()
    with pytest.raises(NexttakeError, match="device stopped"):
        speaker.check()


def test_the_short_path_sounds_like_the_performer_and_starts_on_time(engine):
    prompt = engine.listen(PHRASE, RATE, Steering())
    expected, notes, _ = play(engine, engine.begin(prompt, 0), 10 * RATE)
    strings = live.Strings(live.Instrument.of(prompt.sound, engine.library.piano(prompt.sound.piano)))
    blocks = (notes["onset"] * RATE).round() // live.BLOCK
    audio = np.concatenate([strings.play(notes[blocks == block]) for block in range(500)])
    for channel in (0, 1):
        assert decibels(audio[:, channel]) == pytest.approx(decibels(expected[:, channel]), abs=1.5)
    strings = live.Strings(strings.instrument)
    first = np.concatenate([strings.play(notes_of(0, 1, 72, 90)), strings.play(NO_NOTES)])
    assert np.abs(first[: live.BLOCK]).max() > 0.3 * np.abs(first).max()


def test_the_room_control_changes_the_wet_share_alone(engine):
    plain = sound.of_midi("tonejs", engine.library.piano("tonejs"))
    wetter = sound.in_room(plain, 6).response
    assert rms(wetter[1:]) / wetter[0] == pytest.approx(2 * rms(plain.response[1:]) / plain.response[0], rel=0.01)
    assert len(wetter) <= room.LONGEST * RATE


def test_playing_leaves_a_take_and_the_session_goes_on(jack, connect, prompt):
    osc = connect(jack)
    name = start(osc, prompt, "notes", 1, "output", "JAC")
    assert osc.ask(f"{name}/next", new_id(), 1)[-1][2] == "busy"
    for control in [("piano", "tonejs"), ("room", 6), ("key", "F# major"), ("density", 12)]:
        osc.send(f"{name}/{control[0]}", control[1])
    replies = [reply for _ in range(60) for reply in osc.until(f"{name}/note")]
    osc.send(f"{name}/stop")
    *replies, take, done = replies + osc.until("done", "error")
    sent = [reply[1:] for reply in replies if reply[0] == f"{name}/note"]
    (audio, rate), notes = read(take[3]), midi.read_region(Path(take[5]), 0, None)[0]
    assert (done[0], rate, audio.shape[1]) == ("done", RATE, 2)
    assert decibels(audio) == pytest.approx(decibels(PHRASE), abs=8)
    assert set(notes["pitch"][-15:] % 12) <= {6, 8, 10, 11, 1, 3, 5}
    assert dict(sent) == dict.fromkeys(dict(sent), 0)  # none hangs
    assert not list(Path(take[3]).parent.glob(".*"))
    assert osc.ask(f"{name}/next", new_id(), 1)[-1][0] == "done"


@on_linux
@pytest.mark.parametrize("blow", ["kill", "full disk"])
def test_what_was_played_outlasts_its_worker_and_its_disk(jack, connect, prompt, blow):
    (folder := prompt.parent / "takes").mkdir()
    start(osc := connect(jack), prompt, "notes", 1, "out", folder)
    worker, keys = worker_of(jack, "live"), struck(osc, 6)
    until_drafted(osc)
    with no_room(worker, 600_000):
        if blow == "kill":
            worker.kill()
        *_, take, error = osc.until("done", "error")
    assert (take[0], error[2]) == ("take", "failed")
    (audio, _), (notes, seconds) = read(take[3]), midi.read_region(Path(take[5]), 0, None)
    assert len(audio) > 0.7 * RATE
    assert seconds == pytest.approx(len(audio) / RATE, abs=0.001)
    assert Counter(keys) <= Counter(notes["pitch"].tolist())
    assert decibels(audio) == pytest.approx(decibels(PHRASE), abs=8)
    assert set(folder.iterdir()) == {Path(take[3]), Path(take[5])}


def test_what_was_played_outlasts_daemon_and_worker_at_once(within_jack, fresh, prompt):
    fresh.takes(Listen(id="heard", session="s", path=str(prompt), seed=0))
    before, replies = pitches_of(fresh, "s"), fresh.run(job := Play(id="played", session="s", notes=1))
    key = next(reply.key for reply in replies if reply.name == "session/note")
    for _ in range(3):  # one may be the answer to a repeat
        next(reply for reply in replies if reply.name == "progress")
    worker, daemon = worker_of(fresh, "live"), psutil.Process(fresh.status().pid)
    daemon.suspend()  # or it would tidy up after the worker
    worker.kill()
    daemon.kill()
    with pytest.raises(NexttakeError, match="ends with what it has played"):
        list(replies)
    assert next(reply for reply in fresh.run(job) if reply.name == "take").midi
    assert key in pitches_of(fresh, "s")[len(before) :]


def test_a_flood_leaves_the_daemon_answering_and_the_session_playing(jack, connect, prompt):
    osc, seconds = connect(jack), 10 if LONG else 3
    name, flooders, pinger = start(osc, prompt), [connect(jack) for _ in range(5)], connect(jack)
    kinds = [
        (f"{name}/temperature", 0.9),
        ("status",),
        ("nonsense", 1),
        ("continue", "x", "/none.wav", 1),
        ("job", "y"),
    ]
    packets = [build_msg(f"/nexttake/{kind}", values).dgram for kind, *values in kinds]
    before, began, waits = until_stage(osc, "playing"), time.monotonic(), []
    for tick in range(100 * seconds):
        for flooder, packet in 10 * list(zip(flooders, packets, strict=True)):
            flooder.link.sendto(packet, flooder.daemon)
        if not tick % 20:
            sent = time.monotonic()
            pinger.send("ping")
            waits.append(pinger.receive() and time.monotonic() - sent)
        time.sleep(max(began + tick / 100 - time.monotonic(), 0))
    lasted = time.monotonic() - began
    osc.send(f"{name}/stop")
    *replies, done = osc.until("done", "error")
    first, *_, last = (reply[reply.index("underruns") + 1] for reply in [before, *replies] if "underruns" in reply)
    print(
        f"\n{5000 * seconds / lasted:.0f} packets a second: longest ping {max(waits):.3f} s, {last - first} underruns"
    )
    assert done[0] == "done"
    assert last == first or not LONG  # a shared test machine has underruns of its own


def test_a_live_downbeat_is_placed_by_what_was_audible(engine):
    session = Session(engine, Store(Path(__file__).with_name("format-1")), "étude")
    duet = Duet(session, session.stream().mind)
    duet.block(RATE, 0)
    for control, value in [("bpm", 100), ("downbeat", 0)]:
        duet.act(Control(control=control, value=value), 0.93)
    heard = duet.block(10 * RATE, 0.93)["onset"] + live.DELAY / RATE
    np.testing.assert_allclose((heard - 0.93) / 0.15, ((heard - 0.93) / 0.15).round(), atol=1e-3)


def test_playing_keeps_no_array_for_each_block(engine):
    """Their bytes would be few, but they would pin the heap: megabytes a minute."""
    player = Player(Session(engine, Store(Path(__file__).with_name("format-1")), "étude"), None, None)
    speaker, ports = Speaker(RATE, 2), Ports(ExitStack(), Play(id="a", session="étude"), None, None)
    recorder = Recorder([io.BytesIO() for _ in range(3)], player.sound.channels, RATE, 0, "")
    player.duet.take_over()
    tracemalloc.start()
    for _ in range(500):
        player.fill(speaker, ports, recorder)
        speaker.callback(np.empty((2000, 2), "f4"), 2000, None, SimpleNamespace(output_underflow=False))
    arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    tracemalloc.stop()
    assert len(arrays.traces) < 40 < len(set(player.played.all()["onset"] * RATE // live.BLOCK))


def test_a_duet(jack, connect):
    osc = connect(jack)
    name = start(osc, None, "wait", 1)
    perform(osc, name)
    until_stage(osc, "playing")
    osc.send(f"{name}/note", 60, 90)
    until_stage(osc, "listening")
    osc.send(f"{name}/takeover")
    until_stage(osc, "playing")
    osc.send(f"{name}/close")
    assert osc.until("done", "error")[-1][0] == "done"
    assert sorted(pitches_of(jack, name)[: len(TUNE)]) == TUNE


@pytest.mark.parametrize("listened", [False, True])
def test_a_duet_outlasts_its_worker(jack, connect, prompt, listened):
    osc = connect(jack)
    name = start(osc, listened and prompt, "wait", 1, "notes", 1)
    before = pitches_of(jack, name)
    osc.send(f"{name}/pedal", 127)  # so that the notes still sound at the kill
    perform(osc, name)
    answer = struck(osc, 2)
    until_drafted(osc)
    worker_of(jack, "live").kill()
    *_, take, _ = osc.until("error")
    kept = pitches_of(jack, name)
    assert sorted(kept[: len(before + TUNE)]) == sorted(before + TUNE)
    assert Counter(answer) <= Counter(kept[len(before + TUNE) :])
    after = osc.ask(f"{name}/next", new_id(), 2)[1]
    (audio, rate), ended = read(after[3]), wav.time_reference(Path(take[3])) + len(read(take[3])[0])
    assert (rate, wav.time_reference(Path(after[3]))) == (RATE if listened else 48000, ended)
    assert decibels(audio) > -60
    assert osc.ask(f"{name}/rewind", new_id(), 2)[-1][0] == "done"
    assert pitches_of(jack, name) == before


def test_the_players_long_notes_keep_their_lengths(engine):
    """The composer reads them before they end."""
    session = Session(engine, Store(Path(__file__).with_name("format-1")), "étude")
    duet = Duet(session, session.stream().mind)
    gestures = [Note(session="s", key=key, velocity=velocity) for key, velocity in [(60, 80), (60, 0), (64, 80)]]
    gestures += [Pedal(session="s", value=127), Note(session="s", key=64, velocity=0)]
    for second, gesture in enumerate(gestures):
        duet.block(RATE, second)
        duet.act(gesture, second)
    assert duet.heard.notes(5).tolist() == [(0, 1, 60, 80), (2, 3, 64, 80)]


PIANIST = """
import mido, time
with mido.open_output("keys", virtual=True) as keys, mido.open_input("synth", virtual=True) as synth:
    print(flush=True), input()
    while not any(message.type == "note_on" for message in synth.iter_pending()):  # a late JACK client loses events
        for key in (60, 64, 67):  # never released, so that no pause takes over
            keys.send(mido.Message("note_on", note=key)), time.sleep(0.1)
        keys.send(mido.Message("control_change", control=67, value=127)), time.sleep(1)
    print("answered")
"""


def test_midi_ports_and_the_soft_pedal(jack, connect):
    osc, pipes = connect(jack), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PIANIST], env=os.environ | jack.environment, **pipes) as pianist:
        try:
            pianist.stdout.readline()
            name = start(osc, None, "midi_in", "keys", "midi_out", "synth")
            assert pianist.communicate("\n", timeout=30)[0] == "answered\n"
        finally:
            pianist.kill()
    osc.send(f"{name}/stop")
    assert osc.until("done", "error")[-1][0] == "done"


@pytest.mark.skipif(sys.platform != "linux" or Path("/dev/snd").exists(), reason="this machine has a sound device")
def test_no_sound_device_is_a_clear_error(fresh, monkeypatch):
    monkeypatch.setenv("JACK_DEFAULT_SERVER", "absent")  # a server that answered would be played to for ever
    monkeypatch.setenv("JACK_NO_START_SERVER", "1")
    monkeypatch.setenv("PULSE_SERVER", "unix:/absent")
    with pytest.raises(NexttakeError, match=r"No sound device can be opened|needs PortAudio"):
        fresh.takes(Play(id=new_id(), session="unheard"))


def test_a_missing_device_or_port_is_named(jack):
    for option, said in [("output", "no sound device 'x'; there are .*jack"), ("midi_in", "no MIDI input 'x'")]:
        with pytest.raises(NexttakeError, match=said):
            jack.takes(Play(id=new_id(), session="s", **{option: "x"}))


def occurs(piece, audio):
    match = scipy.signal.correlate(audio[:, 0], piece[:, 0], "valid")
    energy = scipy.signal.correlate(audio[:, 0] ** 2, np.ones(len(piece)), "valid")
    at = (match / np.sqrt(energy + 1e-3)).argmax()
    return decibels(audio[at : at + len(piece)] - piece) < decibels(piece) - 20


@needs("pulseaudio")
def test_the_take_is_what_was_heard_and_survives_an_unplugged_device(fresh, connect, prompt, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.setenv("PULSE_SERVER", f"unix:{tmp_path}/pa")
    modules = [
        f"module-native-protocol-unix socket={tmp_path}/pa auth-anonymous=1",
        "module-null-sink sink_name=n norewinds=1",
    ]
    server = ["pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", *(f"--load={module}" for module in modules)]
    with subprocess.Popen(server) as pulse, (tmp_path / "heard").open("wb") as heard:
        try:
            eventually(lambda: not subprocess.run(["pactl", "info"], capture_output=True).returncode)
            record = ["parec", "-d", "n.monitor", "--latency-msec=50", "--rate=44100", "--format=float32le"]
            recorder = subprocess.Popen(record, stdout=heard)
            fresh.start()
            start(osc := connect(fresh), prompt, "output", "pulse")
            for _ in range(15):
                until_stage(osc, "playing")
        finally:
            pulse.kill()
    recorder.wait()
    *_, take, error = osc.until("done", "error")
    assert "device stopped" in error[3]
    audio, played = read(take[3])[0], np.fromfile(tmp_path / "heard", "f4").reshape(-1, 2)
    pieces = [audio[start:][: RATE // 4] for start in range(RATE // 2, len(audio) - RATE // 4, RATE // 4)]
    assert any(occurs(piece, played) for piece in pieces)  # not all: a shared test machine has underruns of its own


def test_the_benchmark_runs(jack, within_jack, monkeypatch):
    for name, value in {"TRIALS": 1, "SESSIONS": 2, "SECONDS": 1}.items():
        monkeypatch.setattr(bench_live, name, value)
    lines = list(bench_live.report(jack.settings, 1))
    assert len(lines) == 4
