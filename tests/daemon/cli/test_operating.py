import json
import os
import plistlib
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support import eventually, run


def test_status_as_json(daemon, prompt):
    run(daemon.settings, "transcribe", prompt)
    facts = json.loads(run(daemon.settings, "status", "--json").stdout)
    (piano,) = (worker for worker in facts["workers"] if worker["lane"] == "piano")
    assert (facts["queue"]["piano"], piano["state"], piano["device"]) == (0, "idle", "cpu")
    assert piano["memory"] > facts["memory"] > 10**7
    assert facts["latencies"]["transcribe"]["running"]["median"] > 0
    assert re.search(r"Job '\w+': take .*prompt-take-1.mid", daemon.settings.log.read_text())


@pytest.mark.skipif(not shutil.which("bash") or os.name != "posix", reason="needs bash")
def test_completion(base_settings):
    script = 'eval "$(nexttake completion bash)"; COMP_WORDS=(nexttake continue --dens) COMP_CWORD=2'
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    asked = ["bash", "-c", script + '; _nexttake_completion nexttake; echo "${COMPREPLY[@]}"']
    assert subprocess.check_output(asked, env=os.environ | path, text=True) == "--density\n"


def test_the_doctor_names_each_cure(fresh, tmp_path):
    (tmp_path / "reaper.ini").touch()
    run(fresh.settings, "install-reaper", "--resource-dir", tmp_path)
    (tmp_path / "Scripts/nexttake/lib/osc.lua").write_text("-- an old one")
    fresh.settings.presets.mkdir()
    (fresh.settings.presets / "mine.toml").write_text("densty = 3")
    with socket.socket(type=socket.SOCK_DGRAM) as squatter:
        squatter.bind(("127.0.0.1", fresh.settings.port))
        result = run(fresh.settings.model_copy(update={"edit_model": ""}), "doctor", "--resource-dir", tmp_path)
    assert result.returncode == 1
    for line in [
        "ok +folders",
        "FAULT +port: .*another program has it.*NEXTTAKE_PORT",
        "FAULT +presets: .*did you mean density",
        "ok +device: edit on cpu",
        "ok +piano weights",
        "absent +edit weights: .*nexttake models download",
        "FAULT +REAPER scripts: .*osc.lua.*install-reaper",
    ]:
        assert re.search(line, result.stdout), result.stdout


def test_the_service_files_keep_odd_folders_whole(fresh, tmp_path):
    settings = fresh.settings.model_copy(update={"home": tmp_path / "a 'b' 50%h $x"})
    agent = plistlib.loads(run(settings, "install-service", "--print", "launchd").stdout.encode())
    assert agent["EnvironmentVariables"]["NEXTTAKE_HOME"] == str(settings.home)
    unit = dict(re.findall(r"(\w+)=(.*)", run(settings, "install-service", "--print", "systemd").stdout))
    assert f"NEXTTAKE_HOME={settings.home}".replace("%", "%%") in shlex.split(unit["Environment"])
    assert shlex.split(unit["ExecStart"].removeprefix(":")) == agent["ProgramArguments"]
    with subprocess.Popen(agent["ProgramArguments"], env=os.environ | agent["EnvironmentVariables"]) as service:
        eventually(fresh.stop)
    assert service.returncode == 0  # so that neither manager starts it again
