import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from nexttake.reaper_scripts import install
from support import SHARED

API = SHARED / "daw/reascript-api.json"
AWKWARD = "it's $(a) `b`, 音 é;?%1"


def lua(value):
    match value:
        case dict():
            return "{" + ",".join(f"[{lua(key)}]={lua(item)}" for key, item in value.items()) + "}"
        case list():
            return "{" + ",".join(map(lua, value)) + "}"
        case str() | Path():
            return '"' + "".join(f"\\{byte:03}" for byte in str(value).encode()) + '"'
    return json.dumps(value)


class Reaper:
    """An installation in the double. A scenario starts with `world`, an open project `proj` and its `track`."""

    def __init__(self, folder, settings):
        self.resource, self.media, self.settings = folder / f"REAPER {AWKWARD}", folder / f"media {AWKWARD}", settings
        self.resource.mkdir()
        self.media.mkdir()
        (self.resource / "reaper.ini").touch()
        (self.resource / "Scripts").mkdir()
        (settings.home / "presets").mkdir(exist_ok=True)
        install.install(self.resource, settings)

    def __call__(self, scenario, **values):
        signatures = API.exists() and {n: f["params"] for n, f in json.loads(API.read_text())["functions"].items()}
        script = f"""
            local world = require("double")
            world.resource, world.signatures = {lua(self.resource)}, {lua(signatures)}
            local api, media = world.api, {lua(self.media)}
            local proj, track = world.project(media, media .. "/song.rpp", 90), world.track()
            {"".join(f"local {name} = {lua(value)} " for name, value in values.items())}
            api.SetExtState("nexttake", "licence", "accepted", true)
            {scenario}
            world.settle()
            world.signatures, world.tracks, world.undo = nil, proj.tracks, proj.undo
            print(world.json(world))"""
        environment = os.environ | {"LUA_PATH": f"{Path(__file__).parent}/?.lua"}
        done = subprocess.run(
            ["lua5.4", "-"], input=script, env=environment, capture_output=True, text=True, timeout=200
        )
        assert not done.returncode, done.stderr
        world = json.loads(done.stdout)
        assert not any("has a fault" in message for message in world["messages"]), world["messages"]
        return world

    def scratch(self):
        return [
            *self.settings.home.glob("reaper/*"),
            *self.settings.home.glob("spool/requests/*"),
            *self.media.glob("render*"),
        ]


@pytest.fixture
def make_reaper(tmp_path):
    if not shutil.which("lua5.4"):
        pytest.skip("lua5.4 is not installed")
    return lambda settings: Reaper(tmp_path, settings)


@pytest.fixture
def reaper(make_reaper, daemon):
    """With the presets `quick`, a whole edit of one step, and `hasty`, which leaves stem and target open."""
    made = make_reaper(daemon.settings)
    (daemon.settings.presets / "quick.toml").write_text('stem = "all"\ntarget = "flute"\nsteps = 1')
    (daemon.settings.presets / "hasty.toml").write_text("steps = 1")
    yield made
    for name in ("quick", "hasty"):
        (daemon.settings.presets / f"{name}.toml").unlink()
    assert not made.scratch()
