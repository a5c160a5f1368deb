"""Who is heard, what they may touch, and what happens at the limits."""

import json
import os
import socket
import stat
import struct
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import soundfile
from pythonosc.osc_message_builder import build_msg

from nexttake.bridge.client import Client, new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio import midi, wav
from nexttake.daemon.research.rig import own_daemon, worker_of
from nexttake.daemon.service.dispatcher import MOST_QUEUED
from nexttake.daemon.service.live_lane import MOST_SESSIONS
from nexttake.daemon.service.reception import BURST
from support import Osc, eventually, on_linux, only_long, run

TOKEN = "correct horse battery"


def bundle(*packets, when=1):
    return b"#bundle\0" + struct.pack(">Q", when) + b"".join(struct.pack(">i", len(p)) + p for p in packets)


def message(name, *values):
    return build_msg(f"/nexttake/{name}", values).dgram


@pytest.mark.skipif(os.name != "posix", reason="Windows keeps a user's folders private by their place")
def test_by_default_it_is_on_loopback_and_its_files_are_private(fresh, prompt):
    fresh.settings.home.chmod(0o755)
    assert run(fresh.settings, "continue", prompt, "--seconds", 1).returncode == 0
    assert [link.laddr.ip for link in psutil.Process(fresh.status().pid).net_connections()] == ["127.0.0.1"]
    for path in fresh.settings.home.iterdir():
        assert path.suffix == ".lock" or not stat.S_IMODE(path.stat().st_mode) & 0o077, path


@pytest.mark.parametrize("missing", ["senders", "folders", "token"])
def test_another_address_needs_senders_folders_and_a_token(fresh, tmp_path, missing):
    values = {"host": "127.0.0.2", "senders": "127.0.0.3", "folders": str(tmp_path), "token": TOKEN} | {missing: ""}
    with pytest.raises(NexttakeError, match="opens the daemon to other machines"):
        Client(Settings(home=fresh.settings.home, port=fresh.settings.port, **values)).start()


@on_linux
def test_other_machines(base_settings, prompt, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    inside = allowed / "prompt.wav"
    inside.write_bytes(prompt.read_bytes())
    (allowed / "link.wav").symlink_to(prompt)
    (allowed / "out").symlink_to(tmp_path)
    opened = Settings(host="127.0.0.2", senders=["127.0.0.4/31"], folders=[allowed], token=TOKEN)
    with own_daemon(base_settings, **opened.model_dump(exclude_unset=True)) as client:
        client.start()
        (client.settings.presets).mkdir()
        (client.settings.presets / "sly.toml").write_text(f"stem_file = {json.dumps(str(prompt))}")
        friend, stranger = (Osc(client.settings.port, "127.0.0.2", own) for own in ("127.0.0.5", "127.0.0.6"))
        with closing(friend.link), closing(stranger.link):
            for request in [("status",), ("nonsense",), ("continue", "x", inside, 1, "token", TOKEN), ("stop",)]:
                stranger.send(*request)
            assert friend.ask("continue", "a", inside, 1, "token", TOKEN)[-1] == ["done", "a"]
            for request in [
                ("continue", "b", inside, 1),
                ("continue", "b", inside, 1, "token", TOKEN.upper()),
                ("continue", "b", prompt, 1, "token", TOKEN),
                ("continue", "b", allowed / "../prompt.wav", 1, "token", TOKEN),
                ("continue", "b", allowed / "link.wav", 1, "token", TOKEN),
                ("continue", "b", inside, 1, "out", allowed / "out/a.wav", "token", TOKEN),
                ("edit", "b", inside, "bass", "tuba", "preset", "sly", "token", TOKEN),
                ("job", "a"),
                ("stop",),
            ]:
                assert friend.ask(*request)[-1][2] == "denied", request
            assert friend.ask("session/s/listen", "c", inside, "token", TOKEN)[-1] == ["done", "c"]
            friend.send("session/s/density", 3)
            take = friend.ask("session/s/next", "d", 1)[1]
            assert json.loads(next(client.settings.sessions.glob("*.json")).read_text())["controls"]["density"] == 3
            stranger.link.setblocking(False)
            with pytest.raises(BlockingIOError):
                stranger.receive()
        assert client.status().pid
        client.stop()
        kept = [take[3], *allowed.glob("prompt-take*"), client.settings.log, client.settings.journal]
        assert not any(TOKEN.encode() in Path(path).read_bytes() for path in kept)


def sparse_wav(path, frames, channels=1, rate=8000, declared=None):
    with path.open("wb") as file:
        file.write(wav.header(declared or frames, channels, rate, 0, ""))
        file.truncate(file.tell() + 4 * channels * frames)


def lying_flac(path, frames):
    soundfile.write(path, np.zeros(999), 8000, format="FLAC")
    data = bytearray(path.read_bytes())
    data[21:26] = (data[21] >> 4 << 36 | frames).to_bytes(5)
    path.write_bytes(data)


PAST_LIMITS = {
    "longer than 360 minutes": lambda path: sparse_wav(path, 7 * 3600 * 8000),
    "has 65 channels": lambda path: sparse_wav(path, 9, channels=65),
    "rate of 999999": lambda path: sparse_wav(path, 9, rate=999_999),
    "truncated": lambda path: sparse_wav(path, 9, declared=10**8),
    "longer than": lambda path: lying_flac(path, 2**35),
    "larger than 4 MiB": lambda path: path.write_bytes(b"MThd" + bytes(midi.MOST_BYTES)),
}


@pytest.mark.parametrize("said", PAST_LIMITS)
def test_input_past_a_limit_is_refused_before_it_is_accepted(osc, tmp_path, said):
    PAST_LIMITS[said](tmp_path / "a")
    ((kind, _, code, text),) = osc.ask("continue", new_id(), tmp_path / "a", 1)
    assert (kind, code, said in text) == ("error", "invalid", True)


@on_linux
def test_lying_headers_and_dense_notes_under_a_cap_on_memory(daemon, osc, prompt, tmp_path):
    osc.ask("continue", new_id(), prompt, 1)
    lying_flac(tmp_path / "a.flac", 5 * 3600 * 8000)
    head = b"MThd" + struct.pack(">IHHH", 6, 0, 1, 960) + b"MTrk"
    (tmp_path / "a.mid").write_bytes(head + b"\x7f\xff\xff\xff\0\xff\x01\xff\xff\xff\x7f")
    track = b"\0\x90\x3c\x40" + b"".join(bytes([number % 50 == 0, 21 + number % 88, 64]) for number in range(30_000))
    (tmp_path / "dense.mid").write_bytes(head + struct.pack(">I", len(track)) + track)
    worker = worker_of(daemon)
    before = worker.rlimit(psutil.RLIMIT_AS)
    worker.rlimit(psutil.RLIMIT_AS, (worker.memory_info().vms + 400 * 2**20, before[1]))
    ends = [osc.ask("continue", new_id(), tmp_path / name, 1)[-1] for name in ("a.flac", "a.mid", "dense.mid")]
    worker.rlimit(psutil.RLIMIT_AS, before)
    assert ["damaged" in end[-1] for end in ends[:2]] + [ends[2][0]] == [True, True, "done"]


def test_odd_packets_are_all_answered(osc):
    deep = message("ping")
    for _ in range(2900):
        deep = bundle(deep)
    for packet, expected in [
        (bundle(message("ping"), when=2**64 - 1), "pong"),
        (deep, "nested more than"),
        (message("p*"), "Unknown address"),
        (message("session/*/stop"), "patterns are not expanded"),
        (message("continue", "big", "/" + "x" * 60_000, 1), "at most 4096"),
        (message("x" * 60_000), "Unknown address"),
    ]:
        osc.link.sendto(packet, osc.daemon)
        assert expected in " ".join(map(str, osc.receive()))
    osc.link.sendto(bundle(*[message("session/" + "x" * 300 + "/rest")] * 150, message("status")), osc.daemon)
    assert len(osc.until("state")) == 151


def test_a_sender_past_the_rate_is_told_and_holds_up_no_other(daemon, osc, connect):
    other = connect(daemon)
    with socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        flood = bundle(*[message("job", "none", "reply", sink.getsockname()[1])] * 1000, *[message("status")] * 15)
        for _ in range(3 * BURST // 1000):
            osc.link.sendto(flood, osc.daemon)
            other.send("ping")
            assert other.receive()[0] == "pong"
    time.sleep(0.2)
    osc.link.sendto(flood, osc.daemon)
    osc.link.settimeout(1)
    answered = 0
    with pytest.raises(TimeoutError):  # noqa: PT012
        while True:
            answered += osc.receive()[0] == "state"
    assert 15 * BURST // 1015 <= answered < 15 * 2 * BURST // 1000


def test_the_open_sessions_are_bounded(fresh, connect, prompt):
    fresh.start()
    osc = connect(fresh)
    osc.link.sendto(bundle(*(message(f"session/{n}/rest") for n in range(MOST_SESSIONS + 1))), osc.daemon)
    assert f"{MOST_SESSIONS} sessions are in use" in osc.receive()[3]
    osc.send("session/0/close")
    eventually(lambda: json.loads(fresh.status(details=True).details)["sessions"] == MOST_SESSIONS - 1)
    assert osc.ask("session/new/listen", "a", prompt)[-1] == ["done", "a"]


@only_long
def test_a_full_queue_refuses_more_and_survives_a_restart(fresh, connect, prompt):
    fresh.start()
    osc = connect(fresh)
    for first in range(0, MOST_QUEUED, 100):
        osc.link.sendto(
            bundle(*(message("continue", n, str(prompt), 3600) for n in range(first, first + 100))), osc.daemon
        )
        while osc.until("accepted", "error")[-1][:2] != ["accepted", str(first + 99)]:
            pass
    assert connect(fresh).ask("continue", "more", prompt, 1)[-1][2] == "busy"
    fresh.stop()
    fresh.start()
    assert (state := fresh.status()).running + state.queued == MOST_QUEUED
