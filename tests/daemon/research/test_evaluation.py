import csv
import json
import shutil

import pytest
import soundfile
import torch
from click.testing import CliRunner

from checkpoints import write_clap
from documented import documented
from nexttake.daemon.cli.main import nexttake
from nexttake.daemon.pco_mamba.networks import trained
from nexttake.daemon.pco_mamba.networks.listener import Listener, log_frequency_bank
from nexttake.daemon.research.evaluation import ablations, editing, edits, piano, scaling, signals
from support import RATE, SHARED, mix_and_stem, needs_shared


@pytest.fixture
def evaluate(base_settings, here):
    """Runs a suite, and returns its tables."""

    def run(*arguments):
        words = list(map(str, arguments))
        result = CliRunner().invoke(nexttake, words, env=base_settings.environment(), catch_exceptions=False)
        tables = {}
        for path in (here / "evaluation").glob("*.csv"):
            assert path.with_suffix(".png").stat().st_size
            assert path.with_suffix(".md").read_text() in result.stdout
            rows = csv.DictReader(path.read_text().splitlines())
            tables[path.stem] = {row.pop("name"): {k: float(v) for k, v in row.items() if v} for row in rows}
        return tables

    return run


@pytest.fixture(scope="module")
def clap(tmp_path_factory):
    return write_clap(tmp_path_factory.mktemp("clap"))


def test_the_piano_suite(evaluate, clap, monkeypatch):
    for module, name, value in [
        (piano, "PROMPT", 4),
        (piano, "MADE", 11),
        (piano, "LONGEST", 15),
        (signals, "GRIFFIN_LIM_ROUNDS", 3),
    ]:
        monkeypatch.setattr(module, name, value)
    tables = evaluate(*documented("nexttake eval piano"), "--clap", clap)
    assert tables["listener"]["mean"]["onset F1"] > 0.95
    ours = tables["fidelity"]["nexttake, true notes"]
    assert ours["SSIM"] > 0.5  # it is one of the library's own pianos
    assert ours["FAD"] >= -1e-6
    assert (
        tables["performer"]["flow and recollection"]["mel, over static"]
        < tables["performer"]["flow"]["mel, over static"]
    )


@needs_shared
def test_the_performer_on_real_recordings(engine):
    clips, errors = piano.recordings(SHARED / "audio/piano", 9), []
    for parts in [(0, 0), (1, 1)]:
        errors.append(
            sum(signals.level_errors(piano.performed(engine, c, c.notes, *parts), c.second_half)[0] for c in clips)
        )
    assert errors[1] < 0.85 * errors[0]


def test_the_composer_suite(evaluate):
    tables = evaluate(*documented("nexttake eval composer"), "--prompts", 3)
    rows = tables["distance-from-the-prompt"]
    assert list(rows) == ["nexttake, temperature 1", "true continuation", "Markov chain"]
    assert rows["true continuation"]["pulse"] < 0.05
    assert tables["degenerate-takes"]["true continuation"]["any"] == 0


def test_the_scaling_suite(evaluate, monkeypatch):
    monkeypatch.setattr(scaling, "LENGTHS", (2, 4))
    assert [row["peak MB"] > 100 for row in evaluate(*documented("nexttake eval scaling"))["scaling"].values()] == [
        True,
        True,
    ]


def test_the_ablation_suite(evaluate, quick_lessons, monkeypatch):
    """Its listeners start from the shipped one: in two steps, a new one would hear no note to play."""
    for name, value in {"PROMPT": 2, "MADE": 1, "LONGEST": 3}.items():
        monkeypatch.setattr(piano, name, value)
    start = ablations.Reduced.__init__
    monkeypatch.setattr(
        ablations.Reduced, "__init__", lambda self, _, *rest: start(self, trained(Listener).requires_grad_(), *rest)
    )
    monkeypatch.setattr(ablations, "NAMES", dict(list(ablations.NAMES.items())[3:]))
    rows = evaluate(*documented("nexttake eval ablations"), "--steps", 1, *quick_lessons)["ablations"]
    assert len({row["mel error, dB"] for row in rows.values()}) == len(rows) == 3


def test_an_ablation_takes_away_just_its_part():
    audio, outputs = torch.randn(1, 6000) / 20, []
    for level in range(5):
        ablations.reduce(model := trained(Listener), level)
        outputs.append(model(audio, log_frequency_bank(), model.initial_state(1))[0].onset)
        assert (model.along_time[0].step_bias.std(0).max() > 1e-6) == (level >= ablations.ADAPTIVE)
    assert [torch.equal(*outputs[i : i + 2]) for i in range(4)] == [False, False, False, True]


def test_the_edit_suite_scores_every_method_and_another_system(evaluate, clap, tmp_path):
    for folder in ("musdb18hq/test/A - B", "polyevalprompts/A - B", "theirs/A - B"):
        (tmp_path / folder).mkdir(parents=True)
    soundfile.write(tmp_path / "musdb18hq/test/A - B/mixture.wav", mix_and_stem(2.5)[0], RATE)
    said = {"Original Prompt": "a voice", "Baseline Prompt": "A violin, bass", "Vocals Softmask Prompt": "a violin"}
    (tmp_path / "polyevalprompts/A - B/prompt_multi.json").write_text(json.dumps({"vocals2violin": said}))
    shutil.copy(tmp_path / "musdb18hq/test/A - B/mixture.wav", tmp_path / "theirs/A - B/vocals2violin.wav")
    methods = [method for method in editing.METHODS if method != "unmix-prior"]
    shutil.copytree(clap, tmp_path / "clap")
    rows = evaluate(*documented("nexttake eval edits"), "--steps", 2, "--methods", ",".join(methods))["edits"]
    assert list(rows) == [*methods, "theirs"]
    assert (rows["theirs"]["CQT1-PCC"], rows["theirs"]["LPAPS"]) == pytest.approx((1, 0), abs=1e-5)
    assert len({row["LPAPS"] for row in rows.values()}) >= len(rows) - 1  # over two steps, linear is cosine
    assert all(0 <= row["ASB"] <= 1 for row in rows.values())


@needs_shared
def test_every_published_prompt_is_read():
    tasks = list(edits.tasks_in(SHARED / "edit/polyevalprompts"))
    assert len(tasks) == 1170
    assert sum(task.prompts().phrase != (0, len(task.target)) for task in tasks) > 0.9 * len(tasks)
