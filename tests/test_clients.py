"""The clients in docs/clients, each in its real program, and the watched folder."""

import os
import shutil
import subprocess
import sys
import time

import pytest

from nexttake.daemon.audio import wav
from support import RATE, ROOT, command, eventually, needs, read

CLIENTS = ROOT / "docs/clients"
ARDOUR = next(filter(shutil.which, ["ardour8-lua", "ardour7-lua"]), "ardour7-lua")


def take_beside(prompt):
    path = prompt.with_name(f"{prompt.stem}-take-1.wav")
    eventually(lambda: path.exists() and path.stat().st_size)
    return path


@pytest.fixture
def environment(daemon, tmp_path):
    return os.environ | daemon.settings.environment() | {"HOME": str(tmp_path)}


def test_python(environment, prompt):
    out = subprocess.check_output([sys.executable, CLIENTS / "example.py", prompt], env=environment, text=True)
    assert [len(read(line.split()[0])[0]) for line in out.splitlines()] == [8 * RATE] * 2


@needs("oscsend")
def test_oscsend(environment, prompt):
    subprocess.run(["sh", CLIENTS / "continue.sh", prompt.name, "1.5"], cwd=prompt.parent, env=environment, check=True)
    assert len(read(take_beside(prompt))[0]) == 1.5 * RATE


@needs("pd")
def test_pure_data(daemon, environment, prompt):
    patch = prompt.with_name("client.pd")
    patch.write_text((CLIENTS / "continue.pd").read_text().replace("9770", str(daemon.settings.port)))
    request = f"nexttake list pd-1 {prompt} 2 seed 5"
    arguments = ["pd", "-nogui", "-nosound", "-nomidi", "-nrt", "-stderr", "-open", patch, "-send", request]
    with subprocess.Popen(arguments, env=environment, stderr=subprocess.PIPE, text=True) as pd:
        try:
            path = take_beside(prompt)
            said = next(line for line in pd.stderr if line.startswith("take:"))
        finally:
            pd.kill()
    assert said.split()[1:4] == ["pd-1", "0", str(path)]
    assert said.split()[-2:] == ["seed", "5"]


@needs(ARDOUR)
def test_ardour(daemon, environment, prompt):
    """Headless Ardour has no editor, so the selection is a stand-in. Its session and its OSC are real."""
    session, script = prompt.with_name("session"), prompt.with_name("run.lua")
    subprocess.run([ARDOUR.replace("lua", "new_session"), "-s", "44100", session, "s"], env=environment, check=True)
    action = (CLIENTS / "ardour_continue.lua").read_text().replace("9770, 30", f"{daemon.settings.port}, 2")
    script.write_text(f"""
        load_session("{session}", "s")
        local function answers(values)
          for name, value in pairs(values) do values[name] = function() return value end end
          return values
        end
        local region = answers({{
          to_audioregion = answers({{ isnil = false }}),
          source = answers({{ to_filesource = answers({{ isnil = false, path = "{prompt}" }}) }}),
          start = answers({{ samples = 1001 }}),
          length = answers({{ samples = 100000 }}),
        }})
        local once = coroutine.wrap(function() coroutine.yield(region) end)
        local regions = answers({{ regionlist = answers({{ iter = once }}) }})
        Editor, ardour = answers({{ get_selection = {{ regions = regions }} }}), print
        {action}
        factory()()""")
    subprocess.run([ARDOUR, script], env=environment, check=True, timeout=120)
    assert wav.time_reference(take_beside(prompt)) == 101001


def test_watch_makes_one_take_of_each_finished_bounce(daemon, prompt):
    bounce, folder = prompt.read_bytes(), prompt.parent
    prompt.write_bytes(bounce[:1000])
    (folder / "broken.wav").write_text("not audio")
    arguments = command(daemon.settings, "watch", folder, "--preset", "sparse", "--seconds", 1)
    for written in (range(200_000, len(bounce) + 200_000, 200_000), []):  # the second run finds its work done
        with subprocess.Popen(**arguments) as watcher:
            try:
                for size in written:
                    time.sleep(0.4)
                    prompt.write_bytes(bounce[:size])
                assert watcher.stdout.readline() == f"{folder / 'prompt-take-1.wav'}\n"
                time.sleep(3 if written else 0.5)  # in which it would take up its own output
            finally:
                watcher.kill()
            assert (watcher.stdout.read(), watcher.stderr.read().count("Bounce it again")) == ("", 1)
    assert len(list(folder.glob("prompt-take*"))) == 2
    assert wav.time_reference(folder / "prompt-take-1.wav") == 4 * RATE
