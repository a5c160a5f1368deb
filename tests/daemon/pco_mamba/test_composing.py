"""A take keeps to its prompt's manner, is new music, and follows its options."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nexttake.bridge.scales import pitch_classes
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.pco_mamba.steering import Ending, Steering
from nexttake.daemon.research.musical import distance, figure_share, longest_repeat
from support import PHRASE_PITCHES, RATE, SHARED, needs_shared

PRELUDE = notes_of(0.215 * np.arange(-64, 0), 0.5, PHRASE_PITCHES, 58)


def composed(engine, prompt, seconds, seed=0, **steering):
    mind = engine.composing.read(engine.composing.blank(Steering(**steering)), prompt).mind._replace(seed=seed)
    return engine.composing.until(engine.composing.take_over(mind), seconds * RATE)[0]


def held_out(count):
    """Pairs of 30 s of a performance of the test split and its true next 30 s."""
    data, random = dict(np.load(SHARED / "piano/data/performances.npz")), np.random.default_rng(0)
    for piece in random.permutation(np.flatnonzero(data["split"] == 2))[:count]:
        span = slice(*data["offsets"][piece : piece + 2])
        onset = data["delta"][span].astype(int).cumsum() / 100
        notes = notes_of(
            onset - onset[-1] / 2, data["duration"][span] / 100, data["pitch"][span], data["velocity"][span]
        )
        prompt, truth = (notes[(notes["onset"] >= start) & (notes["onset"] < start + 30)] for start in (-30, 0))
        prompt["length"][prompt["onset"] + prompt["length"] > 0] = np.inf
        yield prompt, truth


@needs_shared
def test_takes_stay_as_close_as_true_continuations_and_are_new(engine):
    ours, true = [], []
    for seed, (prompt, truth) in enumerate(held_out(60)):
        take = composed(engine, prompt, 30, seed)
        ours.append(distance(prompt, 30, take, 30))
        true.append(distance(prompt, 30, truth, 30))
        assert longest_repeat(prompt, take) < 40
        assert figure_share(take) < 0.65
    print("density, loudness, key, register:", np.median(ours, 0).round(2), "true:", np.median(true, 0).round(2))
    assert (np.median(ours, 0) < 1.25 * np.median(true, 0)).all()


@pytest.mark.parametrize("figure", [[36, 38], [60], [48, 55, 52, 55]], ids=["trill", "one note", "alberti"])
@pytest.mark.parametrize("temperature", [0.6, 1.0])
def test_a_figure_is_not_repeated_without_end(engine, figure, temperature):
    prompt = notes_of(0.12 * np.arange(-100, 0), 0.11, np.resize(figure, 100), 60)
    for seed in range(3):
        take = composed(engine, prompt, 40, seed, temperature=temperature)
        assert longest_repeat(prompt, take) < 60
        assert figure_share(take[take["onset"] > 5]) < 0.85


def test_a_narrow_figure_is_not_escaped_by_leaping_octaves(engine):
    bass = notes_of(0.2 * np.arange(-200, 0), 0.2, np.resize([36, 43, 40, 48], 200), 60)
    assert max(composed(engine, bass, 15, seed)["pitch"].mean() for seed in range(4)) < 54


def test_ten_minutes_do_not_drift(engine):
    take = composed(engine, PRELUDE, 600)
    away = distance(PRELUDE, 64 * 0.215, take[take["onset"] > 540], 60)
    assert (np.array(away) < (0.35, 5, 0.3, 3)).all()
    assert np.diff(take["onset"]).max() <= 1.01


@pytest.mark.parametrize("key", ["E major", "Bb minor"])
def test_key(engine, key):
    assert set(composed(engine, PRELUDE, 120, scale=pitch_classes(key))["pitch"] % 12) == pitch_classes(key)


@pytest.mark.parametrize("density", [0.5, 2, 10, 30])
def test_density(engine, density):
    assert len(composed(engine, PRELUDE, 90, density=density)) / 90 == pytest.approx(density, rel=0.2)


@pytest.mark.parametrize("bpm", [20, 97.3, 300])
def test_bpm_keeps_the_grid_and_the_density(engine, bpm):
    take = composed(engine, PRELUDE, 120, bpm=bpm)
    steps = take["onset"] * bpm * 4 / 60
    assert np.abs(steps - steps.round()).max() < 1e-3
    assert len(take) / 120 == pytest.approx(1 / 0.215, rel=0.3)


def test_the_grid_starts_on_the_downbeat_and_does_not_drift(engine):
    def off_grid(grid, seconds):
        steps = (
            (composed(engine, PRELUDE, seconds, bpm=133, grid=grid, downbeat=0.07 * RATE)["onset"] - 0.07) * 133 / 15
        )
        return np.abs(steps - steps.round())

    assert off_grid(1, 600).max() < 1e-3
    assert 0.02 < off_grid(0.5, 60).mean() < 0.7 * off_grid(0, 60).mean()


@pytest.mark.parametrize("change", [-18, 18])
def test_loudness_and_register(engine, change):
    assert composed(engine, PRELUDE, 90, loudness=change)["velocity"].mean() == pytest.approx(58 + change, abs=4)
    moved = composed(engine, PRELUDE, 90, register=change)["pitch"].mean() - np.mean(PHRASE_PITCHES)
    assert moved == pytest.approx(change, abs=5)


def test_an_ending_comes_to_rest_on_the_tonic(engine):
    take = composed(engine, PRELUDE, 40, ending=Ending(12 * RATE, 20 * RATE))
    chord = take[take["onset"] == take["onset"].max()]
    assert (set(chord["pitch"] % 12), chord["pitch"].min() % 12, chord["onset"][0]) == ({0, 4, 7}, 0, 17)
    assert (take["onset"] + take["length"])[take["onset"] > 12].max() < 20


def test_a_moving_fader_does_not_hold_the_music_up(engine):
    composing, count = engine.composing, 0
    mind = composing.take_over(composing.read(composing.blank(Steering()), PRELUDE).mind)
    for now in range(0, 40 * RATE, 882):
        notes, mind = composing.until(composing.steer(mind, Steering(temperature=1 + now * 1e-9), now), now + 882)
        count += len(notes)
    assert count / 40 == pytest.approx(1 / 0.215, rel=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_half_an_hour_neither_dies_nor_runs_away(engine, seed):
    take = composed(engine, PRELUDE, 1800, seed)
    counts = np.histogram(take["onset"], 60)[0] / 30
    assert 0.5 / 0.215 < counts.min() < counts.max() < 2 / 0.215
    assert figure_share(take) < 0.75


def test_temperature_and_style_reach_the_notes(engine):
    cool, hot = (composed(engine, PRELUDE, 60, temperature=t) for t in (0.5, 1.6))
    assert len(set(hot["pitch"])) > 1.1 * len(set(cool["pitch"]))
    assert not np.array_equal(*(composed(engine, PRELUDE, 20, style=style) for style in ("pop", "classical")))


NOTE = st.tuples(st.floats(-40, 0), st.floats(0, 20) | st.just(np.inf), st.integers(21, 108), st.integers(1, 127))


@settings(max_examples=40)
@given(
    st.lists(NOTE, min_size=1, max_size=30),
    st.floats(0.1, 2),
    st.none() | st.floats(0.5, 30),
    st.none() | st.just(pitch_classes("C")),
    st.none() | st.floats(20, 300),
)
def test_any_prompt_and_options_give_playable_notes(engine, notes, temperature, density, scale, bpm):
    prompt = notes_of(*zip(*notes, strict=True))
    take = composed(engine, prompt, 12, temperature=temperature, density=density, scale=scale, bpm=bpm)
    assert 0 < len(take) < 12 * 80
    assert (np.diff(take["onset"], prepend=0) >= 0).all()
    assert len({(note["onset"], note["pitch"]) for note in take}) == len(take)
    released = engine.composing.released(engine.composing.read(engine.composing.blank(Steering()), prompt), 0)
    assert ((released["onset"] + released["length"])[np.isinf(prompt["length"])] > 0.1).all()
    assert np.isfinite(released["length"]).all()
