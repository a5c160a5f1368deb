"""Starting, stopping and dying, with real processes."""

import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from nexttake.bridge.client import Client
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Done, Take
from nexttake.daemon.research.bench import worker_of
from nexttake.daemon.service.journal import Journal
from support import command, eventually, run


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_clients_that_start_at_once_share_one_daemon(fresh, prompt):
    clients = [subprocess.Popen(**command(fresh.settings, "continue", prompt, "--seconds", 1)) for _ in range(3)]
    assert len({client.communicate()[0] for client in clients}) == 3
    assert [client.returncode for client in clients] == [0, 0, 0]
    assert fresh.settings.log.read_text().count("listens on") == 1
    assert "already runs" in run(fresh.settings, "serve").stderr


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_job_goes_on_after_a_restart(fresh, connect, prompt, how):
    fresh.start()
    osc = connect(fresh)
    osc.send("continue", "long", prompt, 40, "takes", 3)
    osc.until("take")
    osc.until_playing()
    worker = worker_of(fresh)
    fresh.stop() if how == "stop" else psutil.Process(fresh.status().pid).kill()
    eventually(lambda: gone(worker))
    assert not list(prompt.parent.glob(".*"))
    fresh.start()
    assert [reply[2] for reply in osc.until("done") if reply[0] == "take"] == [1, 2]
    assert len(list(prompt.parent.iterdir())) == 7


def test_a_dead_worker_fails_its_job_and_is_replaced(fresh, connect, prompt):
    fresh.start()
    osc = connect(fresh)
    osc.send("continue", "long", prompt, 3600)
    osc.until_playing()
    osc.send("continue", "next", prompt, 1)
    worker_of(fresh).kill()
    assert osc.until("error")[-1][:3] == ["error", "long", "failed"]
    assert osc.until("done", "error")[-1] == ["done", "next"]
    assert len(list(prompt.parent.iterdir())) == 3


def test_serve_ends_cleanly_on_a_signal(fresh):
    server = subprocess.Popen(**command(fresh.settings, "serve"))
    eventually(fresh.status)
    worker = worker_of(fresh)
    server.terminate()
    assert "Traceback" not in server.communicate()[1]
    assert server.returncode == 0
    assert gone(worker)


@pytest.mark.skipif(sys.platform != "linux", reason="reads GNU OpenMP's report")
def test_the_workers_threads_do_not_spin_against_a_busy_daw(fresh, monkeypatch):
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    fresh.start()
    fresh.status()
    assert "GOMP_SPINCOUNT = '2000'" in (fresh.settings.home / "console.log").read_text()


def test_a_missing_device_is_named(fresh, prompt):
    client = Client(fresh.settings.model_copy(update={"device": "cuda:99"}))
    with pytest.raises(NexttakeError, match="no device cuda:99"):
        client.takes(Continue(id="a", path=str(prompt), seconds=1))


def test_a_port_in_use_is_named(fresh):
    with socket.socket(type=socket.SOCK_DGRAM) as squatter:
        squatter.bind(("127.0.0.1", fresh.settings.port))
        with pytest.raises(NexttakeError, match=r"^Cannot listen on UDP port .*another\.$"):
            fresh.start()


def test_a_journal_of_format_1_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal")) as db:
        db.executescript(Path(__file__).with_name("journal-1.sql").read_text())
    with closing(Journal(tmp_path / "journal")) as journal:
        assert [entry.state for entry in journal.latest(9)] == ["done", "failed", "queued"]
        take = Take(id="a", index=0, path="/music/a-take-1.wav", midi="/music/a-take-1.mid", seed=7)
        assert journal.replies("a") == [take, Done(id="a")]
        (waiting,) = journal.unfinished()
    assert (waiting.request.key, waiting.request.seed, waiting.sender) == ("E major", 9, ("127.0.0.1", 9000))


def test_a_newer_journal_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(NexttakeError, match="newer nexttake"):
        Journal(tmp_path / "journal")
