"""A real Ray cluster on loopback: a head that does no work, and two nodes."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from unittest import mock

import numpy as np
import psutil
import pytest
import soundfile

from documented import documented
from nexttake.bridge.client import new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Edit, Listen, Next, Play
from nexttake.daemon.pco_mamba import shelf
from nexttake.daemon.research.rig import own_daemon, workers_of
from nexttake.daemon.workers.links import HERE
from support import RATE, command, eventually, gone, mix_and_stem, read, submit

local_cluster = pytest.importorskip("nexttake.daemon.research.bench_cluster").local_cluster


def same(made, expected):
    assert [take.seed for take in made] == [take.seed for take in expected]
    for take, reference in zip(made, expected, strict=True):
        np.testing.assert_allclose(read(take.path)[0], read(reference.path)[0], atol=1e-4)


def test_jobs_and_sessions_outlive_a_node(daemon, base_settings, prompt, tmp_path):
    soundfile.write(mix := tmp_path / "mix.wav", mix_and_stem(3)[0], RATE)
    edit = Edit(id=new_id(), path=str(mix), stem="all", target="violin", steps=6, takes=2)
    steps = [Listen(id=new_id(), session=(name := new_id()), path=str(prompt), seed=1)]
    steps += [Next(id=new_id(), session=name, seconds=2) for _ in range(3)]
    with (
        mock.patch.dict(os.environ, base_settings.environment()),
        local_cluster(2) as (address, nodes),
        own_daemon(base_settings, edit_model="") as client,
        subprocess.Popen(
            **command(client.settings, *documented("nexttake serve --cluster"), "--cluster", address, "--quiet")
        ),
        ExitStack() as stack,
    ):
        stack.callback(client.stop)
        eventually(client.status)
        for settings in (client.settings, daemon.settings):
            shutil.copytree(shelf.SHIPPED / "tonejs", settings.pianos / "far")
        own_piano = Continue(id=new_id(), path=str(prompt), seconds=2, seed=3, piano="far")
        for job in (own_piano, *steps[:2]):
            same(client.takes(job), daemon.takes(job))
        shutil.rmtree(daemon.settings.pianos / "far")
        with pytest.raises(NexttakeError, match="no piano 'harp'"):
            client.takes(Continue(id=new_id(), path=str(prompt), seconds=1, piano="harp"))

        (live,) = workers_of(client, "live")
        for number in range(2):  # one for each node, so that both load the model
            submit(client, edit.model_copy(update={"id": f"warm {number}", "steps": 1, "takes": 1}))
        eventually(lambda: [worker["state"] for worker in workers_of(client, "edit")] == 2 * ["idle"], 600)
        submit(client, edit)
        eventually(lambda: [worker["jobs"] for worker in workers_of(client, "edit")] == 2 * [[edit.id]])
        doomed = next(node for node in nodes if live["pid"] in [child.pid for child in node.children(recursive=True)])
        for process in [*doomed.children(recursive=True), doomed]:
            process.kill()
        # Half precision rounds by the number of threads, so the undisturbed edit runs on a node too.
        same(client.takes(edit), client.takes(edit.model_copy(update={"id": new_id()})))
        same(client.takes(steps[2]), daemon.takes(steps[2]))
        assert "died (its actor or node was lost); jobs: " in client.settings.log.read_text()
        (moved,) = workers_of(client, "live")
        assert moved["place"] != live["place"]
        actor = psutil.Process(moved["pid"])
        with pytest.raises(NexttakeError, match=r"sound device|PortAudio"):  # to play, it comes to this machine
            client.takes(Play(id=new_id(), session=name, output="no such device"))
        same(client.takes(steps[3]), daemon.takes(steps[3]))
        assert HERE in [worker["place"] for worker in workers_of(client, "live")]
        psutil.Process(client.status().pid).kill()
        eventually(lambda: gone(actor))
    assert not list(tmp_path.glob(".*"))
