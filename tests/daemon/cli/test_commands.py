"""The command line, as real processes."""

import os
import signal
import subprocess
import sys

import pytest

from nexttake.bridge import VERSION
from support import RATE, command, eventually, read, run


def test_continue_prints_only_paths_and_shows_progress(daemon, prompt):
    done = run(daemon.settings, "continue", prompt.name, "--seconds", 2, "--takes", 2, "-o", "b.wav", cwd=prompt.parent)
    assert done.stdout.split("\n") == [str(prompt.with_name("b-1.wav")), str(prompt.with_name("b-2.wav")), ""]
    assert "playing" in done.stderr
    assert str(prompt.with_name("b-2.wav")) in run(daemon.settings, "jobs").stdout


def test_out_replaces_an_earlier_take_and_its_midi(daemon, prompt):
    out = prompt.with_name("out.wav")
    for seconds in (1, 2):
        assert run(daemon.settings, "continue", prompt, "--seconds", seconds, "-o", out).stdout == f"{out}\n"
    assert len(read(out)[0]) == 2 * RATE
    assert b'"seconds": 2.0' in out.with_suffix(".mid").read_bytes()
    assert sorted(path.name for path in prompt.parent.iterdir()) == ["out.mid", "out.wav", "prompt.wav"]


def test_out_spares_the_source_and_the_users_own_midi(daemon, prompt):
    song, before = prompt.with_name("song.mid"), prompt.read_bytes()
    assert run(daemon.settings, "continue", prompt, "-o", prompt).returncode == 2
    assert run(daemon.settings, "transcribe", prompt, "-o", song).stdout == f"{song}\n"
    notes = song.read_bytes()
    done = run(daemon.settings, "continue", song, "--seconds", 1, "-o", song.with_suffix(".wav"))
    assert done.stdout == f"{song.with_suffix('.wav')}\n"
    assert "song-2.mid" in done.stderr
    assert (prompt.read_bytes(), song.read_bytes()) == (before, notes)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["continue", "nowhere.wav"], "does not exist"),
        (["continue", "prompt.wav", "--seconds", "-3"], "seconds cannot be"),
        (["continue", "prompt.wav", "--sed", "3"], "--seed"),
        (["continue", "prompt.wav", "--port", "x"], "port cannot be"),
        (["continue", "prompt.wav", "-o", "new/"], "folder that exists"),
        (["cancel", "nothing"], "no job"),
        (["dance"], "No such command"),
    ],
)
def test_a_failure_is_one_line(daemon, prompt, arguments, said):
    done = run(daemon.settings, *arguments, cwd=prompt.parent)
    (line,) = [line for line in done.stderr.splitlines() if line.strip() and "%" not in line]
    assert (done.returncode, done.stdout) == (2, "")
    assert said in line
    assert line.endswith(("[invalid]", "[unknown]"))


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_cancels_the_job(daemon, prompt):
    client = subprocess.Popen(**command(daemon.settings, "continue", prompt, "--seconds", 3600))
    eventually(lambda: list(prompt.parent.glob(".*")))
    client.send_signal(signal.SIGINT)
    client.communicate()
    assert client.returncode == 130
    assert list(prompt.parent.iterdir()) == [prompt]


def test_demo_status_and_stop(fresh):
    assert run(fresh.settings, "status").returncode == 3
    audio, rate = read(run(fresh.settings, "demo").stdout.strip())
    assert len(audio) == 20 * rate
    assert "device: cpu" in run(fresh.settings, "status").stdout
    assert run(fresh.settings, "stop").stdout == "Stopped.\n"
    assert fresh.status() is None


@pytest.mark.parametrize(
    ("arguments", "said"),
    [("--help", "transcribe"), ("--version", VERSION), ("status", "device"), ("presets", "ballad")],
)
def test_light_commands_import_nothing_heavy(daemon, arguments, said):
    call = command(daemon.settings) | {"args": [sys.executable, "-X", "importtime", "-m", "nexttake.daemon", arguments]}
    done = subprocess.run(**call)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert said in done.stdout
    assert "click" in imported
    assert not imported & {"torch", "numpy", "numba"}
