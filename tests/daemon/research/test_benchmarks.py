"""Each `nexttake bench` runs, at a small size, and gives its figures. The live one is among the tests of playing."""

import importlib
import re

import pytest
from click.testing import CliRunner

from checkpoints import TINY_UNET
from nexttake.daemon.cli.main import nexttake
from support import only_long


@pytest.fixture
def bench(base_settings, monkeypatch):
    def lines(name, *words, **sizes):
        for constant, value in sizes.items():
            monkeypatch.setattr(importlib.import_module(f"nexttake.daemon.research.bench_{name}"), constant, value)
        words = ["bench", "--only", name, "--rounds", "1", *map(str, words)]
        result = CliRunner().invoke(nexttake, words, env=base_settings.environment(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return lines


def figures(unit, text):
    found = [float(figure) for figure in re.findall(rf"(\d+(?:\.\d+)?) {unit}\b", text)]
    assert all(figure > 0 for figure in found), text
    return len(found)


def test_continuing(bench):
    said = bench("continue", PROMPT_SECONDS=2, TAKE_SECONDS=2, LONG_SECONDS=4)
    assert (figures("times faster", said), figures("MB", said)) == (1, 2)


def test_the_edit_loop(bench):
    assert figures("times faster", bench("edit", UNET=TINY_UNET, FRAMES=32)) >= 1


@only_long
def test_whole_edits(bench):
    assert figures("GB", bench("mix", SECONDS=2, STEPS=1)) == 2


@only_long
def test_every_feature(bench, prompt):
    lines = bench("width", prompt, TAKE=1, USUAL=3, LONG=4, RESTARTS=1).splitlines()
    assert sum(line.count("%)") >= 2 for line in lines) == 13
    assert all(float(line.split(" s ")[-1].split()[0]) > 1 for line in lines if line.startswith("continue"))


@only_long
@pytest.mark.parametrize(
    ("name", "sizes", "unit"),
    [
        ("peers", {"HEARD": 2, "PROMPT": 1, "TAKE": 1}, "times faster"),
        ("scale", {}, "MB"),
        ("cluster", {"EDIT_SECONDS": 25, "EDIT_STEPS": 1, "SMALL_JOBS": 3}, "s"),
    ],
)
def test_the_slow_ones(bench, name, sizes, unit):
    assert figures(unit, bench(name, **sizes))
