"""Everything around the model, which is replaced here by outputs whose true new part is known."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.audio.arrays import rms
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.audio.tape import scratch_tape
from nexttake.daemon.polyphonia import finishing, melody, prompts, separators, source, windows
from support import PHRASE, RATE, SHARED, decibels, mix_and_stem, needs_shared, read, tune


def at_16k(audio, rate=RATE):
    return resample(audio.mean(1) if audio.ndim == 2 else audio, rate, 16000)


def swapped(mix, stem, output, alone=False):
    """The take, the part and its melody score."""
    with scratch_tape(2) as tape:
        blocks = list(finishing.swapped(source.prepared(mix, stem, RATE, alone, tape), output[:, None]))
    agreement, weight = np.sum([block.agreement for block in blocks], 0)
    return *map(np.concatenate, zip(*(block.tracks for block in blocks), strict=True)), agreement / weight


def loosely(audio):
    """As a model re-synthesises: its level wanders by band and by moment, and its phase is lost."""
    torch.manual_seed(0)
    frames = torch.stft(torch.from_numpy(audio), 1024, window=torch.hann_window(1024), return_complex=True)

    def wandering(*knots):
        return F.interpolate(torch.randn(1, 1, *knots), frames.shape, mode="bilinear")[0, 0]

    frames = frames * (0.58 * wandering(6, 6) + 0.7 * wandering(48, 80) + 3j * wandering(60, 40)).exp()
    loose = torch.istft(frames, 1024, window=torch.hann_window(1024), length=len(audio)).numpy()
    return loose * np.float32(rms(audio) / rms(loose))


def purity(estimate, truth):
    """Signal to distortion in dB, allowing a gain for each 100 ms: the part is meant to follow the old stem's level."""
    estimate, truth = (x[: len(truth) // 1600 * 1600].reshape(-1, 1600) for x in (estimate, truth))
    matched = truth * ((estimate * truth).sum(1) / (np.square(truth).sum(1) + 1e-12))[:, None]
    return decibels(matched) - decibels(estimate - matched)


def test_the_part_is_the_new_instrument_in_the_old_ones_place():
    mix, stem = mix_and_stem(8)
    new = tune(8, 16000, partials=9, transposed=12) * (np.abs(np.arange(128000) - 64000) < 48000)
    output = 0.3 * (new + loosely(at_16k(mix - stem)))
    take, part, score = swapped(mix, stem, output)
    assert decibels(take - part - (mix - stem)) < -130
    assert purity(at_16k(part), new) > max(purity(output, new) + 6, 10)  # which needs it aligned to the sample
    for channel in (0, 1):
        assert decibels(part[:, channel]) == pytest.approx(decibels(stem[:, channel]), abs=1)
    assert np.abs(np.concatenate([part[: RATE - 4000], part[-RATE + 4000 :]])).max() < 1e-6
    assert score > 0.8
    assert swapped(mix, stem, tune(8, 16000, transposed=1))[2] < 0.2


def test_the_part_follows_a_swell_and_keeps_a_wide_stem_wide():
    stem = PHRASE[: 8 * RATE] * np.geomspace(0.05, 1, 8 * RATE, dtype="f4")[:, None]
    _, part, _ = swapped(stem, stem, np.random.default_rng(0).normal(0, 0.1, 128000).astype("f4"), alone=True)
    for old, new in zip(np.split(stem, 4), np.split(part, 4), strict=True):
        assert decibels(new) == pytest.approx(decibels(old), abs=1.5)
    assert decibels(np.diff(part)) == pytest.approx(decibels(np.diff(stem)), abs=1.5)


def test_pieces_join_exactly(monkeypatch):
    mix, stem = mix_and_stem(9)
    output = tune(9, 16000, 3) + loosely(at_16k(mix - stem))
    whole = swapped(mix, stem, output)[1]
    monkeypatch.setattr(source, "PIECE", 2)
    assert decibels(swapped(mix, stem, output)[1] - whole) < decibels(whole) - 70


def test_the_top_octave_suits_the_part():
    _, stem = mix_and_stem(4)

    def top(output):
        power = np.abs(np.fft.rfft(swapped(stem, stem, output, alone=True)[1][:, 0])) ** 2
        return 10 * np.log10(power[4 * 8000 : 4 * 16000].sum() / power.sum())

    assert -12 < top(np.random.default_rng(0).normal(0, 0.1, 64000).astype("f4")) < -3  # a cymbal
    assert top(tune(4, 16000, transposed=-24)) < -50  # a bass


def test_a_silent_output_is_a_failure():
    with pytest.raises(NexttakeError, match="output is silent"):
        swapped(*mix_and_stem(3), np.zeros(48000, "f4"))


@needs_shared
def test_known_parts_in_real_mixes():
    gains = []
    stems = {
        name: read(SHARED / f"audio/mixes/falcon69/{name}.flac")[0] for name in ("vocals", "drums", "bass", "other")
    }
    for name, stem in stems.items():
        new = at_16k(read(SHARED / f"edit/example/{name}.flac")[0][2 * RATE :][: len(stem)])
        new, mix = new * np.float32(rms(stem) / rms(new)), sum(stems.values())
        output = new + loosely(at_16k(mix - stem))
        gains.append((purity(output, new), purity(at_16k(swapped(mix, stem, output)[1]), new)))
    print("dB of the true part in the model's output and in ours:", np.round(gains, 1).tolist())
    assert np.diff(gains).min() > 2
    assert np.diff(gains).mean() > 5


@needs_shared
def test_the_authors_own_output():
    mix, stem, output = (
        read(SHARED / f"edit/example/{name}.flac")[0] for name in ("mixture", "vocals", "vocals2violin")
    )
    _, part, score = swapped(mix, stem, output[80:, 0])
    rest = torch.from_numpy(at_16k(mix - stem))
    before, after = (np.divide(*melody.agreement(torch.from_numpy(x), rest)) for x in (output[:, 0], at_16k(part)))
    print(f"chroma with the accompaniment {before:.2f} -> {after:.2f}, with the singer {score:.2f}")
    assert after < before - 0.12
    assert score > 0.3
    assert decibels(part) == pytest.approx(decibels(stem), abs=1.5)


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(1, 2500)), max_size=5))
def test_windows_cover_the_sound_and_skip_the_silence(runs):
    active = np.concatenate([np.repeat([False, True], run) for run in runs] + [np.zeros(900, bool)])
    covered, end = np.zeros(len(active) + windows.LONGEST, bool), 0
    for window in windows.plan(active):
        assert windows.SHORTEST <= window.size <= windows.LONGEST
        assert window.size % windows.QUANTUM == 0
        assert window.start == end - windows.OVERLAP if window.joined else window.start >= end
        end = window.start + window.size
        covered[window.start : end] = True
    assert covered[: len(active)][active].all()
    assert not covered[len(active) - 600 :].any()


@pytest.mark.parametrize(("rate", "channels", "seconds"), [(44100, 2, 7.75), (48000, 3, 14), (8000, 1, 0.3)])
def test_separation_in_pieces_is_aligned_and_seamless(rate, channels, seconds):
    mix = tune(seconds, rate, 3)[:, None] * np.arange(1, channels + 1, dtype="f4")
    stem = np.concatenate(list(separators.separated(lambda stereo, name: stereo / 2, mix, rate, "bass", 0.1)))
    assert decibels(stem - mix / 2) < decibels(mix) - 45


def test_the_dsp_prior_tells_bass_tune_and_drums_apart():
    clicks = np.zeros(2 * RATE, "f4")
    clicks[RATE // 7 :: RATE // 3] = 1
    parts = {"bass": tune(2, partials=1, transposed=-30), "vocals": tune(2, transposed=7), "drums": clicks}
    mix = torch.from_numpy(sum(parts.values()))[None].repeat(2, 1)
    for name, truth in parts.items():
        assert decibels(separators.naive(mix, name)[0].numpy() - truth) < decibels(truth) - 4


def test_stem_names():
    names = ["Lead Vocals", "bass drum", "bass guitar", "piano", "brass", "ALL", "all the guitars"]
    assert list(map(prompts.separated_stem, names)) == ["vocals", "drums", "bass", "other", "other", "all", "other"]
    with pytest.raises(NexttakeError, match="did you mean vocals"):
        prompts.separated_stem("vocalz")


@pytest.mark.parametrize(
    ("target", "prompt", "start"),
    [("of", None, 15), ("BASS", "A bassoon, a bass", 13), ("二胡", "温暖的二胡独奏", 3), ("(a+ b", "İ (a+  b", 2)],
)
def test_the_phrase_is_found(target, prompt, start):
    assert prompts.build(target, False, prompt).phrase == (start, start + len(target))
