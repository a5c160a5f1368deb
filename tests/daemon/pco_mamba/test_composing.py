"""A take keeps to its prompt's manner, is new music, and follows its options."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nexttake.bridge.scales import pitch_classes
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.pco_mamba import grid
from nexttake.daemon.pco_mamba.steering import Ending, Steering
from nexttake.daemon.research.evaluation.composer import prompts
from nexttake.daemon.research.evaluation.musical import distance, faults, figure_share, longest_repeat
from nexttake.daemon.research.training import corpus
from support import LONG, PHRASE_PITCHES, RATE, SHARED, needs_shared

PRELUDE = notes_of(0.215 * np.arange(-64, 0), 0.5, PHRASE_PITCHES, 58)


def composed(engine, prompt, seconds, seed=0, **steering):
    mind = engine.composing.read(engine.composing.blank(Steering(**steering)), prompt).mind._replace(seed=seed)
    return engine.composing.until(engine.composing.take_over(mind), seconds * RATE)[0]


@needs_shared
def test_takes_stay_as_close_as_true_continuations_and_are_new(engine):
    ours, true, pieces = [], [], corpus.pieces([SHARED / "piano/data/performances.npz"])
    for seed, (prompt, truth) in enumerate(prompts(corpus.split(pieces, "validation"), 50)):
        take = composed(engine, prompt, 30, seed)
        ours.append(distance(prompt, 30, take, 30))
        true.append(distance(prompt, 30, truth, 30))
        assert longest_repeat(prompt, take) < 100
        assert not any(faults(prompt, take, 30).values())
    assert (np.median(ours, 0) < 1.25 * np.median(true, 0)).all()


def in_c_major(take):
    return np.isin(take["pitch"] % 12, list(pitch_classes("C major"))).mean()


@pytest.mark.parametrize("seed", range(3))
def test_four_pop_chords_go_round_again_on_their_grid(engine, seed):
    chords = np.repeat([(48, 60, 64, 67), (43, 59, 62, 67), (45, 60, 64, 69), (41, 60, 65, 69)], 4, 0).ravel()
    take = composed(engine, notes_of(np.arange(-8, 0, 0.5).repeat(4), 0.47, chords, 75), 16, seed)
    assert np.mean(take["pitch"][:64] == chords) > 0.9
    assert np.abs(8 * take["onset"] - (8 * take["onset"]).round()).max() < 1e-3
    assert np.mean(np.abs(2 * take["onset"] - (2 * take["onset"]).round()) < 1e-3) > 0.9
    assert in_c_major(take) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_an_alberti_bass_keeps_its_figure_and_changes_its_chords(engine, seed):
    bass = np.ravel(
        [2 * [low, top, mid, top] for low, mid, top in [(48, 52, 55), (48, 53, 57), (47, 50, 55), (48, 52, 55)]]
    )
    take = composed(engine, notes_of(0.2 * np.arange(-32, 0), 0.19, bass, 60), 10, seed)
    assert np.mean(np.diff(np.sign(np.diff(take["pitch"]))) != 0) > 0.85  # up, down, up, down
    assert np.mean(np.abs(np.diff(take["onset"]) - 0.2) < 0.025) > 0.85
    assert (in_c_major(take) > 0.95, len(set(take["pitch"])) >= 6) == (True, True)


def test_only_a_sequenced_prompt_has_a_grid():
    random = np.random.default_rng(0)
    for _ in range(200):
        count, step = random.integers(12, 80), random.uniform(0.07, 0.17)
        onsets = step * random.choice([1, 1, 2, 4], count).cumsum() - 30
        found, late = grid.found(onsets)
        assert (found, late) == pytest.approx((step, 0), abs=1e-6)
        assert grid.found(np.sort(onsets + random.normal(0, 0.012, count))) == (0, 0)


def test_a_scale_goes_on_by_step_in_its_key_and_time(engine):
    up = [60, 62, 64, 65, 67, 69, 71, 72, 74, 76, 77, 79, 81, 83, 84]
    scale = notes_of(0.25 * np.arange(-33, 0), 0.23, np.resize(up + up[-2:0:-1], 33), 70)
    takes = [composed(engine, scale, 8, seed) for seed in range(5)]
    assert np.mean([np.mean(np.abs(np.diff(take["pitch"])) <= 2) for take in takes]) > 0.8
    assert np.mean([np.mean(np.abs(np.diff(take["onset"]) - 0.25) < 0.025) for take in takes]) > 0.85
    assert np.mean([in_c_major(take) for take in takes]) > 0.9


@pytest.mark.parametrize("shift", [0, 5])
def test_a_theme_is_remembered_after_three_minutes_in_any_key(engine, shift):
    random, model = np.random.default_rng(0), engine.composing.authors.default
    notes = random.integers([10, 30, 15, 12], [40, 60, 25, 20], (1000, 4))
    notes[-40:] = notes[:40] + np.array([0, shift, 0, 0])
    cues, _ = model.read(notes[:-1], 2, model.blank)
    guesses = [model.logits(cues.at(i - 1), [notes[i, 0]]).argmax() for i in range(975, 1000)]
    assert np.mean(guesses == notes[975:, 1]) > 0.9


@pytest.mark.parametrize("figure", [[36, 38], [60], [48, 55, 52, 55]], ids=["trill", "one note", "alberti"])
@pytest.mark.parametrize("temperature", [0.6, 1.0])
def test_a_figure_is_not_repeated_without_end(engine, figure, temperature):
    prompt = notes_of(0.12 * np.arange(-100, 0), 0.11, np.resize(figure, 100), 60)
    for seed in range(3):
        take = composed(engine, prompt, 40, seed, temperature=temperature)
        assert longest_repeat(prompt, take) < 100
        assert figure_share(take[take["onset"] > 5]) < 0.85


def test_a_narrow_figure_is_not_escaped_by_leaping_octaves(engine):
    bass = notes_of(0.2 * np.arange(-200, 0), 0.2, np.resize([36, 43, 40, 48], 200), 60)
    assert max(composed(engine, bass, 15, seed)["pitch"].mean() for seed in range(4)) < 54


def test_ten_minutes_do_not_drift(engine):
    take = composed(engine, PRELUDE, 600)
    away = distance(PRELUDE, 64 * 0.215, take[take["onset"] > 540], 60)
    assert (np.array(away[:4]) < (0.35, 5, 0.3, 3)).all()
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


@pytest.mark.parametrize("seed", range(3 if LONG else 1))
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
