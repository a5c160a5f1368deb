import re
import subprocess
from pathlib import Path

import numpy as np
import torch
from click.testing import CliRunner

from documented import documented
from nexttake.bridge.client import new_id
from nexttake.bridge.protocol import Control, Listen, Next
from nexttake.daemon.audio import midi
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.cli.main import nexttake
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.pco_mamba.networks import stamp, trained
from nexttake.daemon.pco_mamba.networks.listener import Listener
from nexttake.daemon.pco_mamba.networks.performer import Performer
from nexttake.daemon.pco_mamba.shelf import SHIPPED
from nexttake.daemon.pco_mamba.steering import Steering
from nexttake.daemon.research.training import corpus, listening, optimisers, teaching
from support import PHRASE, RATE, command, run


def held_out(card):
    return [float(figure) for figure in re.search(r"\| (\d\S+) \| (\S+) \|", Path(card.strip()).read_text()).groups()]


def train(settings, *words):
    result = CliRunner().invoke(nexttake, list(map(str, words)), env=settings.environment(), catch_exceptions=False)
    return result.stdout.splitlines()[-1]


def test_a_run_resumes_after_a_kill_and_under_torchrun(base_settings, here):
    words = *documented("torchrun --nproc-per-node 2 -m nexttake.daemon"), "--steps", 4
    with subprocess.Popen(**command(base_settings, *words)) as first:
        next(line for line in first.stderr if "step 2," in line)
        first.kill()
    two = command(base_settings, *words)
    two["args"][1:1] = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    done = subprocess.run(**two, timeout=200)
    assert re.search(r"Resuming from step [1-3]\n", done.stderr), done.stderr
    before, after = held_out(done.stdout)
    assert after < before - 1
    assert "4 steps" in (card := (here / "weights/composer.md").read_text())
    assert "on 2 x" in card


def test_a_pianist_teaches_a_composer_and_chooses_it_by_name(daemon, here):
    card = train(daemon.settings, *documented("nexttake train composer my-playing"), "--steps", 12, "--rate", 3e-3)
    before, after = held_out(card)
    assert (after < before - 0.3, "NC-SA" in Path(card).read_text()) == (True, True)
    (prompt := here / "verse.wav").write_bytes(midi.encoded(notes_of([0, 0.17], 0.15, [61, 65], 70), 0.32, ""))

    def share_in_style(paths):
        """Notes with the style's pulse and touch, in the median take: one in 16 settles on half the tempo.

        Its scale shows less, since the anchor holds a take to the prompt's.
        """
        shares = []
        for path in paths:
            notes, _ = midi.read_region(Path(path).with_suffix(".mid"), 0, None)
            shares.append(np.mean((np.abs(np.diff(notes["onset"]) - 0.17) < 0.025) & (notes["velocity"][1:] == 70)))
        return np.median(shares)

    def futures(session):
        daemon.takes(Listen(id=new_id(), session=session, path=str(prompt)))
        for seed in range(5):
            yield daemon.takes(Next(id=new_id(), session=session, seconds=8, seed=seed, again=seed > 0))[0].path

    words, flags = documented("nexttake continue verse.wav --composer"), ("--seed", 0, "--takes", 5, "--seconds", 8)
    taught, plain = (run(daemon.settings, *some, *flags).stdout.splitlines() for some in (words, words[:2]))
    assert share_in_style(taught) > share_in_style(plain) + 0.5
    daemon.send(Control(session=(name := new_id()), control="composer", value="Mine"))
    assert share_in_style(futures(name)) > share_in_style(futures(new_id())) + 0.5
    assert "no composer 'other'; choose from mine" in run(daemon.settings, *words, "--composer", "other").stderr


def test_a_cpu_without_bfloat16_takes_the_same_step_in_float32(monkeypatch):
    moves, multiplied, addmm = [], [], torch.addmm
    monkeypatch.setattr(torch, "addmm", lambda a, *b, **c: (multiplied.append(a.dtype), addmm(a, *b, **c))[1])
    for dtype in (torch.bfloat16, torch.float32):
        monkeypatch.setattr(optimisers, "fastest_dtype", lambda device, dtype=dtype: dtype)
        torch.manual_seed(0)
        layer = torch.nn.Linear(64, 128)
        before, layer.weight.grad = layer.weight.detach().clone(), torch.randn(128, 64)
        optimisers.descend(optimisers.optimisers(layer, 0)[0])
        moves.append(layer.weight.detach() - before)
        assert multiplied.pop() == dtype
    assert torch.dist(*moves) < 0.05 * moves[0].norm()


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


def test_listener_and_performer_learn_and_the_engine_plays_their_weights(base_settings, here, quick_lessons):
    for words in (documented("nexttake train performer"), documented("nexttake train listener")):
        before, after = held_out(train(base_settings, *words, "--steps", 5, *quick_lessons, "--rate", 2e-3))
        assert after < before
    (here / "weights/listener.safetensors").unlink()
    engine = Engine.of(base_settings.model_copy(update={"piano_weights": here / "weights"}), torch.device("cpu"))
    assert engine.stamps[2] != stamp(Performer)
    audio = engine.advance(engine.begin(engine.listen(PHRASE[: 3 * RATE], RATE, Steering()), 0), RATE)[0]
    assert 0.3 < audio.std() / PHRASE.std() < 3
