import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from nexttake.bridge.client import new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Control, Listen, Next
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.pco_mamba.networks import trained
from nexttake.daemon.pco_mamba.networks.listener import Listener
from nexttake.daemon.pco_mamba.shelf import SHIPPED
from nexttake.daemon.pco_mamba.steering import Steering
from nexttake.daemon.research.training import corpus, fitting, listening, performing, teaching
from support import PHRASE, RATE, command


def test_a_pianist_teaches_a_composer_across_a_kill_and_chooses_it_by_name(daemon, own_playing, tmp_path):
    arguments = (
        "train",
        "composer",
        own_playing,
        "--from",
        "shipped",
        "--name",
        "My Style",
        "--steps",
        16,
        "--rate",
        2e-3,
    )
    with subprocess.Popen(**command(daemon.settings, *arguments)) as first:
        next(line for line in first.stderr if "step 4," in line)
        first.kill()
    two = command(daemon.settings, *arguments)  # and it goes on in two processes
    two["args"][1:1] = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    done = subprocess.run(**two, timeout=200)
    assert re.search(r"Resuming from step [24]\n", done.stderr), done.stderr
    card = Path(done.stdout.splitlines()[-1]).read_text()
    before, after = map(float, re.search(r"nats a note \| (\S+) \| (\S+)", card).groups())
    assert after < before - 0.3
    assert re.search(r"NC-SA.*16 steps.* on 2 x", card, re.DOTALL)

    (prompt := tmp_path / "a.mid").write_bytes(midi.encoded(notes_of([0, 0.17], 0.15, [61, 65], 70), 0.4, ""))

    def whole_tone_share(job):
        return np.mean(midi.read_region(Path(daemon.takes(job)[0].midi), 0, None)[0]["pitch"] % 2)

    plain = Continue(id=new_id(), path=str(prompt), seconds=60, seed=0)
    taught = plain.model_copy(update={"id": new_id(), "composer": "my-style"})
    assert whole_tone_share(taught) > whole_tone_share(plain) + 0.1
    for session in ("taught", "untaught"):
        daemon.takes(Listen(id=new_id(), session=session, path=str(prompt), seed=0))
    daemon.send(Control(session="taught", control="composer", value="My-Style"))
    shares = [whole_tone_share(Next(id=new_id(), session=session, seconds=60)) for session in ("taught", "untaught")]
    assert shares[0] > shares[1] + 0.1
    with pytest.raises(NexttakeError, match="no composer 'other'; choose from my-style"):
        daemon.takes(plain.model_copy(update={"id": new_id(), "composer": "other"}))


def test_maestro_is_read_with_its_official_split(maestro):
    pieces = corpus.pieces([maestro])
    assert [(piece.split, piece.audio.name[-5:], len(piece.notes)) for piece in pieces] == [
        (split, f"{number}.wav", 377) for number, split in enumerate(corpus.SPLITS)
    ]


def test_the_labels_are_where_the_trained_listener_hears_the_notes(maestro):
    task = listening.Listening(trained(Listener), corpus.pieces([maestro]), teaching.studio_of([SHIPPED / "tonejs"], 1))
    task._held = task._held[:6]
    assert {clip.piano < 0 for clip in task._held} == {True, False}  # recorded and rendered
    with torch.no_grad():
        assert task.held_out()["onset F1"] > 0.9


def test_listener_and_performer_learn_and_the_engine_plays_their_weights(base_settings, maestro, tmp_path, monkeypatch):
    for module, name, value in [(listening, "HELD_OUT", 1), (performing, "HELD_OUT", 2), (fitting, "CHECKS", 1)]:
        monkeypatch.setattr(module, name, value)
    for network in ("performer", "listener"):
        lesson = teaching.Lesson(network, [maestro], [SHIPPED / "tonejs"], 0, None)
        card = teaching.teach(base_settings, lesson, fitting.Plan(tmp_path, 0, 5, 2e-3)).read_text()
        before, after = map(float, re.search(r"\| (\d\S+) \| (\S+) \|", card).groups())
        assert after < before
    (tmp_path / "listener.safetensors").unlink()
    engine = Engine(torch.device("cpu"), base_settings.cache / "pianos", weights=tmp_path)
    audio = engine.advance(engine.begin(engine.listen(PHRASE[: 3 * RATE], RATE, Steering()), 0), RATE)[0]
    assert 0.3 < audio.std() / PHRASE.std() < 3
