"""A real Ray cluster on loopback: a head that does no work, and two nodes."""

import os
import shutil
from unittest import mock

import numpy as np
import psutil
import pytest
import soundfile

from nexttake.bridge.client import new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Edit, Listen, Next, Progress
from nexttake.daemon.pco_mamba import shelf
from nexttake.daemon.research.rig import own_daemon, workers_of
from support import RATE, eventually, gone, mix_and_stem, read

local_cluster = pytest.importorskip("nexttake.daemon.research.bench_cluster").local_cluster


def same(made, expected):
    assert [take.seed for take in made] == [take.seed for take in expected]
    for take, reference in zip(made, expected, strict=True):
        np.testing.assert_allclose(read(take.path)[0], read(reference.path)[0], atol=1e-4)


def test_jobs_and_sessions_outlive_a_node(daemon, base_settings, prompt, tmp_path):
    soundfile.write(mix := tmp_path / "mix.wav", mix_and_stem(3)[0], RATE)
    edit = Edit(id=new_id(), path=str(mix), stem="all", target="violin", steps=6, takes=2)
    steps = [Listen(id=new_id(), session="far", path=str(prompt), seed=1)]
    steps += [Next(id=new_id(), session="far", seconds=2) for _ in range(2)]
    with (
        mock.patch.dict(os.environ, base_settings.environment()),
        local_cluster(2) as (address, nodes),
        own_daemon(base_settings, cluster=address, edit_model="") as client,
    ):
        for settings in (client.settings, daemon.settings):
            shutil.copytree(shelf.SHIPPED / "tonejs", settings.pianos / "far")
        own_piano = Continue(id=new_id(), path=str(prompt), seconds=2, seed=3, piano="far")
        for job in (own_piano, *steps[:2]):
            same(client.takes(job), daemon.takes(job))
        shutil.rmtree(daemon.settings.pianos / "far")
        with pytest.raises(NexttakeError, match="no piano 'harp'"):
            client.takes(Continue(id=new_id(), path=str(prompt), seconds=1, piano="harp"))

        (live,) = workers_of(client, "live")
        replies = client.run(edit)
        next(reply for reply in replies if isinstance(reply, Progress) and reply.stage == "editing")
        eventually(
            lambda: (
                [worker["jobs"] for worker in workers_of(client, "edit")] == 2 * [[edit.id]]
                or not client.status().running
            ),
            90,
        )
        doomed = next(node for node in nodes if live["pid"] in [child.pid for child in node.children(recursive=True)])
        for process in [*doomed.children(recursive=True), doomed]:
            process.kill()
        # Half precision rounds by the number of threads, so the undisturbed edit runs on a node too.
        same(client.takes(edit), client.takes(edit.model_copy(update={"id": new_id()})))
        same(client.takes(steps[2]), daemon.takes(steps[2]))
        (moved,) = workers_of(client, "live")
        assert moved["place"] != live["place"]
        actor = psutil.Process(moved["pid"])
        psutil.Process(client.status().pid).kill()
        eventually(lambda: gone(actor))
    assert not list(tmp_path.glob(".*"))
