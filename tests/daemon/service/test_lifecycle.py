"""Starting, stopping and dying, with real processes."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from nexttake.bridge import VERSION
from nexttake.bridge.client import Client
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue
from nexttake.daemon.research.rig import own_daemon, worker_of
from support import command, eventually, frozen, gone, run, submit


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
    assert how == "kill" or not list(prompt.parent.glob(".*"))  # a kill may leave finished drafts to the next daemon
    fresh.start()
    assert [reply[2] for reply in osc.until("done") if reply[0] == "take"] == [1, 2]
    assert len(list(prompt.parent.iterdir())) == 7


def test_a_job_survives_one_dead_worker_and_fails_with_a_second(fresh, connect, prompt):
    fresh.start()
    osc = connect(fresh)
    osc.send("continue", "long", prompt, 3600)
    osc.send("continue", "next", prompt, 1)
    for _ in range(2):
        osc.until_playing("listening")
        osc.until_playing()
        worker_of(fresh).kill()
    assert osc.until("error")[-1][:3] == ["error", "long", "failed"]
    assert osc.until("done", "error")[-1] == ["done", "next"]
    assert "died (exit code -9) again" in osc.ask("job", "long")[-1][3]
    assert len(list(prompt.parent.iterdir())) == 3


def test_a_hung_worker_is_replaced_and_none_outlives_the_daemon(base_settings, engine, connect, prompt):
    with own_daemon(base_settings, hang_seconds=8) as client:
        client.takes(Continue(id="warm", path=str(prompt), seconds=1))
        osc, hung = connect(client), worker_of(client)
        hung.suspend()
        assert osc.ask("continue", "a", prompt, 1)[-1] == ["done", "a"]
        assert gone(hung)
        osc.send("edit", "b", prompt, "all", "violin")
        osc.until("accepted")
        daemon = psutil.Process(client.status().pid)
        family = daemon.children()  # with an edit worker that is still loading
        daemon.kill()
        eventually(lambda: all(map(gone, family)), 10)
        assert len(family) >= 2


def test_stop_can_drain_the_queue(fresh, connect, prompt):
    fresh.start()
    osc = connect(fresh)
    with frozen(worker_of(fresh)):
        for job in "ab":
            submit(fresh, Continue(id=job, path=str(prompt), seconds=1))
            osc.send("job", job)
        stopping = subprocess.Popen(**command(fresh.settings, "stop", "--drain"))
        eventually(lambda: "stopping" in osc.ask("continue", "late", "/nowhere.wav", 1)[-1][3])
    assert stopping.communicate()[0] == "Stopped.\n"
    assert [osc.until("done", "error")[-1] for _ in "ab"] == [["done", "a"], ["done", "b"]]
    assert fresh.status() is None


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
        with pytest.raises(NexttakeError, match=rf"^Cannot listen on UDP port .*process {os.getpid()}.*another\.$"):
            fresh.start()


def test_a_daemon_of_another_version_is_named(daemon, monkeypatch):
    monkeypatch.setattr("nexttake.bridge.client.VERSION", "9.0")
    with pytest.raises(NexttakeError, match=f"is nexttake {VERSION}, and this is 9.0; run `nexttake stop`"):
        daemon.start()
