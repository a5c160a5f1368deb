"""The measures that the other tests rely on, on signals whose answer is known."""

import numpy as np
import pytest

from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.research import bench_continue
from nexttake.daemon.research.joins import join
from nexttake.daemon.research.musical import distance, figure_share, longest_repeat
from support import PHRASE, RATE


def test_a_splice_and_a_step_are_noticed():
    before, after = PHRASE[: 5 * RATE], PHRASE[5 * RATE :]
    true = join(before, after, RATE)
    assert true.click < 0.99
    assert join(before, PHRASE[9 * RATE :], RATE).click > 0.99
    assert join(before, after[::2], RATE).change > 0.98 > true.change
    assert join(before, after / 2, RATE).step == pytest.approx(true.step - 6.02, abs=0.01)


def test_musical_measures():
    scale = notes_of(np.arange(70) / 7, 0.1, np.resize([60, 62, 64, 65, 67, 69, 71], 70), 60)
    trill = notes_of(np.arange(140) / 14, 0.1, np.resize([36, 38], 140), 70)
    assert distance(scale, 10, scale, 10) == pytest.approx((0, 0, 0, 0))
    assert distance(scale, 10, trill, 10)[:2] == pytest.approx((1, 10))
    assert (longest_repeat(scale, scale), longest_repeat(scale, trill[:2])) == (70, 0)
    assert (figure_share(trill), figure_share(scale)) == pytest.approx((1, 2 / 7))


def test_the_benchmark_runs(base_settings, monkeypatch):
    for name, seconds in {"PROMPT_SECONDS": 2, "TAKE_SECONDS": 2, "LONG_SECONDS": 4}.items():
        monkeypatch.setattr(bench_continue, name, seconds)
    lines = list(bench_continue.report(base_settings, 1))
    assert float(lines[3].split()[1]) > 0
    assert sum("MB" in line for line in lines) == 2
