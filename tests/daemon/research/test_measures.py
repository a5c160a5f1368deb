"""The measures that the other tests rely on, on signals whose answer is known."""

import numpy as np
import pytest
import torch

from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.polyphonia.sampler import ddim_steps
from nexttake.daemon.research.evaluation import baselines, perception, signals
from nexttake.daemon.research.evaluation.joins import join
from nexttake.daemon.research.evaluation.musical import distance, faults, figure_share, longest_repeat, quoted
from support import PHRASE, RATE, tune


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
    assert distance(scale, 10, scale, 10) == pytest.approx((0,) * 6)
    assert distance(scale, 10, trill, 10)[:2] == pytest.approx((1, 10))
    assert (longest_repeat(scale, scale), longest_repeat(scale, trill[:2])) == (70, 0)
    assert (figure_share(trill), figure_share(scale)) == pytest.approx((1, 2 / 7))


def test_texture_pulse_and_quoting():
    def steady(period, voices=1, pitches=(60, 62, 64, 65, 67, 69, 71)):
        return notes_of(
            (np.arange(0, 30, period)).repeat(voices), 0.1, np.resize(pitches, voices * round(30 / period)), 60
        )

    assert distance(steady(0.25), 30, steady(0.25, 4), 30)[4:] == pytest.approx((2, 0), abs=1e-6)
    assert distance(steady(0.25), 30, steady(0.3), 30).pulse > 0.7
    assert (quoted(steady(0.25), steady(0.3)), quoted(steady(0.25), steady(0.25, 1, (60, 64, 67)))) == (1, 0)


def test_each_fault_is_named_alone():
    random, beats = np.random.default_rng(0), np.arange(0, 30, 0.2)

    def free(onsets, low=50):
        return notes_of(onsets, 0.2, random.integers(low, low + 25, len(onsets)), 60)

    trill = free(beats)
    trill["pitch"][np.arange(150) % 10 > 0] = np.resize([36, 38], 135)
    for take, expected in [
        (free(beats), []),
        (free(beats[(beats < 9) | (beats > 14)]), ["silence"]),
        (notes_of(beats, 0.2, np.resize([60, 64, 67, 72, 65], 150), 60), ["loop"]),
        (np.concatenate([trill[:75], free(beats[75:])]), ["trill"]),
        (free(np.arange(0, 30, 0.08)), ["runaway"]),
        (free(beats, 75), ["runaway"]),
    ]:
        assert [name for name, found in faults(free(beats - 30), take, 30).items() if found] == expected


def test_signal_measures():
    real, random = tune(2), np.random.default_rng(0)
    noise = random.normal(0, real.std(), len(real)).astype("f4")
    assert signals.sdr(real + noise / 10, real) == pytest.approx(20, abs=0.2)
    assert signals.transient_snr(real + noise / 10, real, np.arange(4) / 2) == pytest.approx(20, abs=0.5)
    assert signals.ssim(real, real) == pytest.approx(1) != pytest.approx(signals.ssim(noise, real), abs=0.5)
    errors = [signals.phase_error(made, real) for made in (real, noise, -real)]
    assert errors == pytest.approx([0, np.pi / 2, np.pi], abs=0.1)
    assert signals.discontinuity_rate(np.sin(np.arange(RATE) / 9)) < 3 < signals.discontinuity_rate(noise)
    assert signals.level_errors(2 * noise, noise) == pytest.approx((6.02, 6.02), abs=0.01)
    assert max(signals.level_errors(signals.griffin_lim(noise[: RATE // 2]), noise[: RATE // 2])) < 0.5
    true = notes_of(np.arange(10), 1, 60, 60)
    assert signals.onset_f1(true, notes_of(np.arange(10) + np.resize([0.04, 0.06], 10), 1, 60, 60)) == 0.5


def test_distances_between_embeddings():
    a, b = torch.randn(2, 1500, 4)
    assert perception.fad(a + 3, a) == pytest.approx(4 * 3**2)
    assert perception.fad(2 * a, b) == pytest.approx(4 * (2 - 1) ** 2, abs=0.4)
    east, north = torch.eye(2).repeat(9, 1, 1).unbind(1)
    assert perception.kad(east, north) == pytest.approx(8 + 8 - 2)
    assert perception.kad(a / 3, b / 3) == pytest.approx(0, abs=0.02)
    heard, opposite = (perception.Impression(a, 4 * [sign * a[None]]) for sign in (1, -1))
    assert (perception.lpaps(heard, heard), perception.lpaps(heard, opposite)) == pytest.approx((0, 4 * 4))
    assert perception.balance(np.array([1, 2, 3.0]), np.array([0, 4, 2.0])) == pytest.approx([0, 2 / 3, 2 / 3])


def test_cqt1_pcc_follows_the_tune_not_its_key():
    source = tune(3, partials=1)
    assert perception.cqt1_pcc(tune(3, partials=1, transposed=-3), source, RATE) > 0.95
    assert perception.cqt1_pcc(source[::-1].copy(), source, RATE) < 0.3


def test_the_baselines_on_a_model_whose_answer_is_known():
    """The exact noise predictor of a model that knows one latent."""
    steps, (source, target) = ddim_steps(torch.linspace(0.9999, 0.01, 1000), 1, 100), torch.randn(2, 1, 8, 4, 4)

    def knowing(latent):
        return lambda z, step: (z - step.noisy**0.5 * latent) / (1 - step.noisy) ** 0.5

    for method, _ in baselines.METHODS.values():
        assert (method(source, steps, knowing(source), knowing(target)) - target).abs().max() < 0.1
    same = baselines.ddpm_inversion(source, steps, *2 * [lambda z, step: z.roll(1).tanh()])
    torch.testing.assert_close(same, source, atol=1e-3, rtol=0)
