"""A take sounds like its prompt: level, join, image and tuning."""

import json

import numpy as np
import pytest

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import padded
from nexttake.daemon.audio.notes import notes_of
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import library, voices
from nexttake.daemon.pco_mamba.steering import Steering
from nexttake.daemon.pco_mamba.survey import tuning, tuning_windows
from nexttake.daemon.research.evaluation.joins import join
from nexttake.daemon.research.evaluation.signals import onset_f1
from support import CLIPS, PHRASE, PHRASE_PITCHES, RATE, decibels, needs_shared, play, read

SHORT = PHRASE[: 7 * RATE]


def continued(engine, audio, seconds, rate=RATE, seed=0):
    prompt = engine.listen(audio, rate, Steering())
    return play(engine, engine.begin(prompt, seed), round(seconds * rate))[0]


def cents(mono):
    return tuning([mono[window] for window in tuning_windows(len(mono), RATE)], RATE)


def test_the_cut_is_an_ordinary_moment(engine):
    random, joins = np.random.default_rng(7), []
    for audio, rate in [read(clip) for clip in CLIPS] or 3 * [(PHRASE, RATE)]:
        for cut in random.integers(5 * rate, len(audio) - rate, 6):
            before = audio[cut - 5 * rate : cut]
            joins.append(join(before, continued(engine, before, 0.1, rate, int(cut)), rate))
    step, click, change = np.array(joins).T
    print("median step in dB, click, change:", np.median([np.abs(step), click, change], 1).round(2))
    assert np.median(np.abs(step)) < 3
    for ranks in (click, change):
        assert np.median(ranks) < 0.75
        assert np.mean(ranks > 0.99) < 0.1


def test_a_held_chord_and_its_room_ring_on(engine):
    chord = notes_of([0.3] * 3, 9, [48, 64, 67], 80)
    audio = voices.dry(engine.library.piano("splendid"), chord, 0, 0, 2 * RATE)[:, None] / 30
    ring = engine.begin(engine.listen(audio[:RATE], RATE, Steering()), 0).ring[: RATE // 7]
    truth = audio[RATE:][: len(ring)]
    assert decibels(ring - truth) < decibels(truth) - 8  # the very waveform, not only its level


@pytest.mark.parametrize("fade", [0.005, 0.02])
def test_an_editors_fade_out_does_not_damp_the_ring(engine, fade):
    audio, size = SHORT.copy(), round(fade * RATE)
    audio[-size:] *= np.linspace(1, 0, size)[:, None]
    faded, clean = (engine.begin(engine.listen(x, RATE, Steering()), 0).ring[: RATE // 10] for x in (audio, SHORT))
    assert abs(decibels(faded) - decibels(clean)) < 2
    assert np.abs(faded[0]).max() < 1e-4


def test_a_dc_offset_leaves_without_a_step(engine):
    take, clean = continued(engine, SHORT + np.float32(0.2), 2), continued(engine, SHORT, 2)
    assert np.abs(take[:10] - clean[:10] - 0.2).max() < 1e-3
    assert decibels(take[RATE:] - clean[RATE:]) < decibels(clean) - 30


@pytest.mark.parametrize("gain", [2.0**-17, 16.0])
def test_level_changes_only_the_level(engine, gain):
    take, clean = continued(engine, SHORT * np.float32(gain), 3), continued(engine, SHORT, 3)
    assert decibels(take / gain - clean) < decibels(clean) - 40


def test_a_channel_out_of_phase_stays_so(engine):
    flip = np.float32([1, -1])
    take, clean = continued(engine, SHORT * flip, 3), continued(engine, SHORT, 3)
    assert decibels(take * flip - clean) < decibels(clean) - 40


def test_silence_at_either_end_changes_neither_level_nor_pace(engine):
    prompt = engine.listen(padded(SHORT, 20 * RATE, 20 * RATE), RATE, Steering())
    take, notes, _ = play(engine, engine.begin(prompt, 0), 15 * RATE)
    assert notes["onset"][0] < 0.5
    assert len(notes) / 15 == pytest.approx(1 / 0.215, rel=0.3)
    assert abs(decibels(take) - decibels(SHORT)) < 3


def image(audio):
    left, right = audio.T
    return np.array([decibels(left) - decibels(right), decibels(left - right) - decibels(left + right)])


@pytest.mark.parametrize(("width", "left"), [(0.3, 1), (1, 0.5), (2.5, 1.3)])
def test_width_and_balance_carry_over(engine, width, left):
    middle = PHRASE.mean(1, keepdims=True)
    audio = (middle + width * (PHRASE - middle)) * np.float32([left, 1])
    balance, spread = np.abs(image(continued(engine, audio, 15)) - image(audio))
    assert balance < 1
    assert spread < 1.5


def test_each_of_many_channels_keeps_its_level(engine):
    audio = np.hstack([SHORT, 0 * SHORT[:, :1], SHORT[:, :1] / 10, SHORT[:, :1] / 10, -SHORT[:, 1:] / 3])
    take = continued(engine, audio, 10)
    assert not take[:, 2].any()
    np.testing.assert_allclose(take[:, 3], take[:, 4], atol=1e-6)
    assert np.ptp([decibels(take[:, c]) - decibels(audio[:, c]) for c in (0, 1, 3, 5)]) < 1.5


@pytest.mark.parametrize("pitch", [432, 437, 446])
def test_the_take_follows_the_tuning(engine, pitch):
    audio = resample(PHRASE, pitch * 100, 44000)
    assert list(engine.transcribe(audio, RATE)["pitch"]) == list(engine.transcribe(PHRASE, RATE)["pitch"])
    assert cents(continued(engine, audio, 15)[:, 0]) == pytest.approx(1200 * np.log2(pitch / 440), abs=4)


def test_tuning_is_measured_right_on_pure_tones():
    time = np.arange(3 * RATE) / RATE
    assert cents(sum(np.sin(2 * np.pi * 432 * 2 ** (k / 12) * time) for k in (-12, 3, 7))) == pytest.approx(
        -31.8, abs=0.3
    )


@needs_shared
@pytest.mark.parametrize("clip", CLIPS, ids=lambda clip: clip.stem)
def test_a_real_recording_is_continued_at_its_level(engine, clip):
    audio, rate = read(clip)
    take = continued(engine, audio, 30, rate)
    assert abs(decibels(take) - decibels(audio)) < 3
    if audio.shape[1] == 2:
        assert np.abs(image(take) - image(audio)).max() < 3


def test_the_phrase_is_heard(engine):
    notes = engine.transcribe(PHRASE, RATE)
    onsets = 0.15 + 0.215 * np.arange(64)
    found = (np.abs(notes["onset"][:, None] - onsets) < 0.05) & (notes["pitch"][:, None] == PHRASE_PITCHES)
    assert found.any(0).mean() > 0.95
    assert found.any(1).mean() > 0.95


@pytest.mark.parametrize("piano", ["salamander", "splendid"])
def test_chords_out_of_digital_silence_are_heard(engine, piano):
    chords = notes_of(np.repeat([0, 3], 3), 0.5, [48, 64, 67, 50, 65, 69], 80)
    heard = engine.transcribe(voices.dry(engine.library.piano(piano), chords, 0, 0, 5 * RATE)[:, None], RATE)
    assert {(round(onset, 1), pitch) for onset, _, pitch, _ in heard.tolist()} == set(
        chords[["onset", "pitch"]].tolist()
    )


@needs_shared
def test_real_recordings_are_transcribed(engine):
    scores = []
    for labels in sorted(CLIPS[0].parent.glob("*.json")):
        sides = (
            notes_of(*np.transpose(json.loads(labels.read_text()))),
            engine.transcribe(*read(labels.with_suffix(".ogg"))),
        )
        scores.append(onset_f1(*sides))
    assert np.mean(scores) > 0.935


@pytest.mark.parametrize("kind", ["silence", "dc", "hiss", "rumble", "click", "too short"])
def test_no_piano_is_an_error(engine, kind):
    noise = np.random.default_rng(0).normal(0, 0.01, (5 * RATE, 1)).astype(np.float32)
    audio = {
        "silence": 0 * noise,
        "dc": 0 * noise + 0.3,
        "hiss": noise,
        "rumble": noise.cumsum(0) / 100,
        "click": padded(noise[:2], RATE, RATE),
        "too short": PHRASE[RATE : RATE + 100],
    }[kind]
    with pytest.raises(NexttakeError, match="No piano note"):
        engine.listen(audio, RATE, Steering())


def test_retrieval_aggregates_the_best_entries_above_the_threshold():
    angles = np.array([1.2, 0.3, -0.1, 0.5, 0.55])
    entries = np.stack([np.cos(angles), np.sin(angles)], 1)
    embedding = library.aggregate(np.array([1.0, 0]), entries)
    expected = np.cos(angles[1:4]) @ entries[1:4]
    np.testing.assert_allclose(embedding, expected / np.linalg.norm(expected))
    np.testing.assert_allclose(library.aggregate(np.array([1.0, 0]), entries[:2]), entries[1])
    np.testing.assert_allclose(library.aggregate(np.array([-1.0, 0]), entries), entries[0])


@pytest.mark.parametrize("name", ["fluidr3", "salamander", "splendid", "tonejs"])
def test_every_key_of_a_cached_piano_is_in_tune(engine, base_settings, name):
    engine.library.piano(name)
    piano = library.Library(engine.ear, engine.stamps[0], base_settings.cache / "pianos").piano(name)
    for pitch in range(48, 109):
        audio = voices.dry(piano, notes_of([0], 1, pitch, 70), 0, 0, RATE // 2)
        hertz, wanted = np.fft.rfftfreq(2**17, 1 / RATE), 440 * 2 ** ((pitch - 69) / 12)
        peak = hertz[(np.abs(np.fft.rfft(audio, 2**17)) * (np.abs(hertz / wanted - 1) < 0.2)).argmax()]
        assert abs(1200 * np.log2(peak / wanted)) < (50 if pitch > 88 else 15), pitch  # the top is stretched


def test_a_damaged_cache_is_made_again(engine, tmp_path):
    (tmp_path / "tonejs-samples.safetensors").write_bytes(b"half a file")
    piano = library.Library(engine.ear, engine.stamps[0], tmp_path).piano("tonejs")
    assert np.array_equal(piano.audio, engine.library.piano("tonejs").audio)
