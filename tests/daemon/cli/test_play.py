"""`nexttake play`, and every way of leaving it."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from nexttake.bridge.client import new_id
from nexttake.bridge.protocol import Listen, Next, Play
from nexttake.daemon.research.rig import worker_of
from support import command, eventually, frozen, needs, read, run, submit

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")


@contextmanager
def playing(client, *arguments):
    with subprocess.Popen(**command(client.settings, "play", *arguments), stdin=subprocess.DEVNULL) as player:
        try:
            yield player
        finally:
            player.kill()


@pytest.fixture
def tmux(jack, tmp_path):
    """A terminal in which `play` has been typed."""
    call = command(jack.settings, "play", "--density", 5, "-o", tmp_path / "a.wav")

    def tmux(*arguments):
        return subprocess.check_output(["tmux", "-S", tmp_path / "tmux", *arguments], env=call["env"], text=True)

    tmux("new-session", "-d", "-x", "200", f"{shlex.join(call['args'])}; echo exit $?; sleep 600")
    tmux("set-option", "exit-empty", "off")
    yield tmux
    tmux("kill-server")


def until_shown(tmux, text):
    eventually(lambda: text in tmux("capture-pane", "-p"))


@needs("tmux")
def test_the_keys(tmux, tmp_path):
    tmux("send-keys", "D")  # no key is lost, even if the program is not waiting for one
    until_shown(tmux, "playing |")
    tmux("send-keys", "Left", "D", "t")
    until_shown(tmux, "t=0.95 d=7")
    tmux("send-keys", "q")
    until_shown(tmux, "exit 0")
    assert str(tmp_path / "a.wav") in tmux("capture-pane", "-p")


@needs("tmux")
def test_closing_the_terminal_ends_the_playing_and_keeps_the_take(jack, tmux, tmp_path):
    until_shown(tmux, "playing |")
    tmux("kill-session")
    eventually(lambda: not jack.status().running)
    assert read(tmp_path / "a.wav")[0].size


def test_any_number_of_signals_is_one_stop(jack):
    with playing(jack) as player:
        assert player.stderr.readline().startswith("Session")
        with frozen(psutil.Process(jack.status().pid)):  # so that the command is there for them all
            for name in 100 * ("SIGTERM", "SIGHUP", "SIGINT"):
                player.send_signal(signal.Signals[name])
        out, errors = player.communicate(timeout=120)
    assert player.returncode == 0, errors
    assert read(out.strip())[0].size


def test_a_play_that_has_not_begun_is_cancelled_alone(daemon, prompt):
    daemon.takes(Listen(id=new_id(), session=(name := new_id()), path=str(prompt)))
    with frozen(worker_of(daemon, "live")):
        submit(daemon, before := Next(id=new_id(), session=name, seconds=1))
        with playing(daemon, "--session", name) as player:
            eventually(lambda: json.loads(daemon.status(details=True).details)["queue"]["live"])
            player.terminate()
            assert player.wait(120) == 130
    assert daemon.takes(before)


def test_a_refused_play_leaves_the_one_that_plays(jack):
    submit(jack, first := Play(id=new_id(), session=new_id()))
    next(reply for reply in jack.run(first) if getattr(reply, "buffer", None) is not None)
    for _ in range(2):
        assert run(jack.settings, "play", "--session", first.session, "--wait", 1).stderr.endswith("[busy]\n")
    assert jack.cancel(first.id)
