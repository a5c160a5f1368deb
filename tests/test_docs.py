"""The manual is current, and its commands run."""

import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import psutil
import pytest
import soundfile

from documented import LINES, PAGES
from nexttake.daemon.cli.main import nexttake
from nexttake.daemon.pco_mamba.shelf import SHIPPED
from nexttake.daemon.research.rig import reserved_port
from support import PHRASE, RATE, ROOT, eventually, mix_and_stem, needs

TESTS = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
CLAIMED = tuple(re.findall(r'documented\(\s*"([^"]+)"', TESTS))
# `.ci/run` runs the first two. The rest need other machines or the real weights; test_cluster.py has Ray on loopback.
ELSEWHERE = ("make ", "ray start", "REAL_EDIT_MIX=")
BRIEFER = {"continue": "--seconds 1", "edit": "--steps 1 --takes 1", "watch": "--seconds 1"}
OWN = [line for line in LINES if not line.startswith((*CLAIMED, *ELSEWHERE))]


def test_the_osc_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_osc.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "run python docs/make_osc.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_named_commands_exist(page):
    text = page.read_text("utf-8")
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists()
        titles = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8")) if heading else [""]
        assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    for shown in re.findall(r"`nexttake ([a-z][^`]*)`", text):
        command, words = nexttake, shown.split()
        while isinstance(command, click.Group) and words and words[0].islower() and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
        assert {word for word in words if word.startswith("-")} <= {flag for one in command.params for flag in one.opts}


@pytest.fixture
def shell(tmp_path):
    """Starts a line in a user's home folder that has all the files that the manual names."""
    if os.name != "posix":
        pytest.skip("the manual's lines are for a POSIX shell")
    soundfile.write(tmp_path / "verse.wav", PHRASE, RATE)
    for name, audio in zip(("mix", "vocals"), mix_and_stem(4), strict=True):  # silent but for the edited region
        soundfile.write(
            tmp_path / f"{name}.wav", np.pad(audio[::5], ((33 * RATE // 5, 12 * RATE // 5), (0, 0))), RATE // 5
        )
    for folder in ("Bounces", "Phrases", ".config/REAPER", "Library/Application Support/REAPER", "Samples/Upright"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "reaper.ini").touch()
    soundfile.write(tmp_path / "Bounces/a.wav", mix_and_stem(2.5)[0], RATE)
    soundfile.write(tmp_path / "Phrases/a.wav", PHRASE[: 2 * RATE], RATE)
    shutil.copytree(SHIPPED / "tonejs", tmp_path / "Samples/my-grand")
    regions = [f"<region> sample=../my-grand/{key}_80.ogg key={key}" for key in (48, 54, 60, 66)]
    (tmp_path / "Samples/Upright/upright.sfz").write_text("\n".join(regions))

    def start(client, line):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        user = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": "", "PATH": path} | client.settings.environment()
        line = f"{line} {BRIEFER.get(shlex.split(line)[1], '')}".replace(" 9770", f" {client.settings.port}")
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(["bash", "-c", line], cwd=tmp_path, env=os.environ | user, **pipes)

    return start


def finished(process):
    out, errors = process.communicate(timeout=200)
    assert process.returncode == 0, (process.args, errors)
    return out


def lines_of(*commands):
    return [line for line in OWN if line.startswith(tuple(f"nexttake {command}" for command in commands))]


def test_the_commands_that_end_by_themselves(daemon, shell):
    special = lines_of("play", "watch") + [line for line in OWN if line.startswith("osc")]
    for line in [line for line in OWN if line not in special]:
        out = finished(shell(daemon, line))
        if line in lines_of("continue", "edit", "transcribe"):
            assert all(Path(path).stat().st_size for path in out.splitlines()), line
    shutil.rmtree(daemon.settings.pianos)


def test_the_watched_folders(daemon, shell):
    for watcher in [shell(daemon, line) for line in lines_of("watch")]:
        with watcher:
            take = watcher.stdout.readline()
            watcher.kill()
        assert take.endswith("a-take-1.wav\n")


@needs("oscsend")
def test_liblos_tools(daemon, shell, tmp_path):
    with reserved_port() as port:
        dump, send = (line.replace("9000", str(port)) for line in OWN if line.startswith("osc"))
        with shell(daemon, dump.replace("oscdump", "oscdump -L").rstrip("&")) as listener:
            eventually(lambda: psutil.Process(listener.pid).net_connections("udp"))
            finished(shell(daemon, send))
            last = next(line for line in listener.stdout if "/done" in line or "/error" in line)
            listener.kill()
    assert "/done" in last
    assert soundfile.info(tmp_path / "verse-take-1.wav").duration == 30


def test_playing(jack, shell):
    keyboard = [
        sys.executable,
        "-c",
        "import mido; port = mido.open_output('Keystation', virtual=True); print(flush=True); input()",
    ]
    with subprocess.Popen(
        keyboard, env=os.environ | jack.environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as keys:
        keys.stdout.readline()
        for line in lines_of("play"):
            with shell(jack, line) as player:
                assert player.stderr.readline().startswith("Session")
                player.send_signal(signal.SIGINT)
                assert soundfile.info(finished(player).strip()).duration > 0.5
        keys.communicate(b"\n")
