"""The stream is a value: how it is cut, copied or scheduled changes nothing."""

import pickle

import numba
import numpy as np
import pytest
import torch

from nexttake.daemon.audio.arrays import rms
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import engine as engine_module
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.pco_mamba.steering import Ending, Steering
from support import PHRASE, RATE, on_gpu, play

SHORT = PHRASE[: 4 * RATE]


def assert_same(first, second, tolerance=1e-4):
    assert len(first[1]) > 3
    assert np.array_equal(first[1], second[1])
    assert np.abs(first[0] - second[0]).max() < tolerance * np.abs(first[0]).max()


@pytest.fixture(scope="module")
def heard(engine):
    return engine.listen(SHORT, RATE, Steering())


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_any_block_size_gives_the_same_take(engine, rate):
    stream = engine.begin(engine.listen(resample(SHORT, RATE, rate), rate, Steering()), 1)
    whole, random = play(engine, stream, 4 * rate), np.random.default_rng(rate)
    assert whole[0].shape == (4 * rate, 2)
    for block in (64, 4099, lambda: int(np.exp(random.uniform(0, 10)))):
        assert_same(whole, play(engine, stream, 4 * rate, block))


def test_the_prompts_block_size_changes_nothing(engine, heard, monkeypatch):
    monkeypatch.setattr(engine, "block", 0.137)
    again = engine.listen(SHORT, RATE, Steering())
    assert_same(*(play(engine, engine.begin(prompt, 1), 3 * RATE) for prompt in (heard, again)), 1e-3)


def test_a_stream_can_be_forked_and_moved_to_another_engine(engine, heard, base_settings):
    _, _, stream = play(engine, engine.begin(heard, 2), RATE // 3)
    saved = pickle.dumps(stream)
    first = play(engine, stream, 3 * RATE)
    assert_same(first, play(engine, stream, 3 * RATE), 1e-6)
    other = Engine(torch.device("cpu"), base_settings.cache / "pianos")
    assert_same(first, play(other, pickle.loads(saved), 3 * RATE), 1e-6)


def test_the_state_does_not_grow(engine, heard):
    _, _, early = play(engine, engine.begin(heard, 3), 20 * RATE, RATE)
    _, _, late = play(engine, early, 100 * RATE, RATE)
    assert len(pickle.dumps(late)) < 1.02 * len(pickle.dumps(early))


def test_the_thread_count_changes_nothing(engine, heard):
    expected, threads = play(engine, engine.begin(heard, 4), 5 * RATE), torch.get_num_threads()
    torch.set_num_threads(1)
    numba.set_num_threads(1)
    try:
        assert_same(expected, play(engine, engine.begin(engine.listen(SHORT, RATE, Steering()), 4), 5 * RATE))
    finally:
        numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)
        torch.set_num_threads(threads)


def test_a_batch_changes_nothing(engine, heard):
    """More streams than a batch holds, of other lengths, sounds and paces; one rests, and one ends."""
    dense = engine.read(notes_of(np.arange(60) / 20, 0.1, 40 + np.arange(60) * 7 % 45, 70), 3, Steering(style="pop"))
    ending = engine.listen(SHORT, RATE, Steering(ending=Ending(0, 2 * RATE)))
    streams = [engine.begin(prompt, seed) for seed, prompt in enumerate([heard, dense] * 5 + [ending])]
    streams[0] = streams[0]._replace(mind=streams[0].mind._replace(upcoming=None))
    frames = [RATE * (2 + i % 3) for i in range(len(streams))]
    together = engine.advance_each(streams, frames)
    assert not len(together[0][1])
    for stream, count, batched in list(zip(streams, frames, together, strict=True))[1:]:
        assert_same(alone := engine.advance(stream, count), batched, 1e-6)
        assert np.array_equal(alone[2].mind.memory.layers.hidden, batched[2].mind.memory.layers.hidden)


def test_seeds_give_different_takes(engine, heard):
    takes = {tuple(play(engine, engine.begin(heard, seed), 5 * RATE)[1]["pitch"]) for seed in range(4)}
    assert len(takes) == 4


@pytest.mark.parametrize("device", ["cpu", *(pytest.param(name, marks=on_gpu(name)) for name in ("cuda", "mps"))])
def test_the_unfused_engine_plays_the_same_take(engine, heard, base_settings, monkeypatch, device):
    """The plain networks are what a GPU runs."""
    monkeypatch.setattr(engine_module, "fused", lambda network: network)
    plain = Engine(torch.device(device), base_settings.cache / "pianos")
    prompt = plain.listen(SHORT, RATE, Steering())
    assert list(prompt.reading.notes["pitch"]) == list(heard.reading.notes["pitch"])
    plain.composing = engine.composing  # one rounding could change a note
    audio, _, _ = play(plain, plain.begin(prompt._replace(reading=heard.reading), 5), 3 * RATE)
    expected, _, _ = play(engine, engine.begin(heard, 5), 3 * RATE)
    assert rms(audio - expected) < 0.03 * rms(expected)
