"""The whole engine on a tiny checkpoint."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon import models
from nexttake.daemon.audio.tape import scratch_tape
from nexttake.daemon.polyphonia import finishing, prompts, separators, windows
from nexttake.daemon.polyphonia.backbone import Backbone
from nexttake.daemon.polyphonia.cache import Cache
from nexttake.daemon.polyphonia.engine import Engine, Order
from nexttake.daemon.polyphonia.loading import component
from nexttake.daemon.polyphonia.painting import Painter
from nexttake.daemon.polyphonia.sampler import Method, Sampler
from nexttake.daemon.polyphonia.text import T5EncoderModel, TextEncoders
from support import RATE, decibels, mix_and_stem

CPU = torch.device("cpu")


@pytest.fixture
def weights(base_settings):
    return Path(base_settings.edit_model)


@pytest.fixture
def editor(tmp_path):
    return Engine(CPU, Cache(tmp_path / "cache", 1e9), torch.float32)


@pytest.fixture
def calls(monkeypatch):
    """Wraps a method so that its calls' arguments are kept."""

    def spy(owner, name):
        seen, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: seen.append(arguments) or original(*arguments))
        return seen

    return spy


def parts(editor, weights, mix, stem, target="violin", seeds=(0,), **options):
    order, made = Order(prompts.build(target, False), Method(2), list(seeds), **options), [[] for _ in seeds]
    for take, block in editor.edit(mix, stem, RATE, order, weights, lambda done: None):
        made[take].append(block.tracks[-1])
    return [np.concatenate(blocks) for blocks in made]


def same(a, b):
    return decibels(a - b) < decibels(a) - 50


def test_takes_and_targets_share_one_inversion(editor, weights, calls, tmp_path):
    audio, inversions = mix_and_stem(3), calls(Sampler, "invert")
    first, second = parts(editor, weights, *audio, seeds=(0, 1))
    (flute,) = parts(editor, weights, *audio, "flute")
    restarted = Engine(CPU, Cache(tmp_path / "cache", 1e9), torch.float32)
    assert same(parts(restarted, weights, *audio, seeds=(1,))[0], second)
    assert len(inversions) == 1
    assert not same(first, second)
    assert not same(first, flute)
    parts(editor, weights, *audio, alone=True)
    assert len(inversions) == 2


def test_a_long_silence_costs_nothing(editor, weights, calls):
    mix, stem = mix_and_stem(50)
    mix[3 * RATE : 46 * RATE] -= stem[3 * RATE : 46 * RATE]
    stem[3 * RATE : 46 * RATE] = 0
    inversions = calls(Sampler, "invert")
    (part,) = parts(editor, weights, mix, stem)
    assert sum(z.shape[2] for _, z, _ in inversions) * 0.04 < 7
    assert not part[4 * RATE : 45 * RATE].any()
    assert decibels(part[46 * RATE :]) == pytest.approx(decibels(stem[46 * RATE :]), abs=1.5)


def test_windows_leave_no_seam(editor, weights, monkeypatch):
    """Each window is made to decode to its own number, so any seam is a jump."""
    monkeypatch.setattr(windows, "LONGEST", 320)
    numbers = iter([1.0, 3.0, 2.0, 4.0])  # every other one is painted first
    monkeypatch.setattr(Backbone, "decode", lambda self, z: torch.full((4 * z.shape[1], 64), next(numbers)))
    painted, vocoded = [], finishing.vocoded
    monkeypatch.setattr(finishing, "vocoded", lambda b, tape, plan: painted.append(tape[:]) or vocoded(b, tape, plan))
    parts(editor, weights, *mix_and_stem(8), output="mix")
    level = painted[0][:, 0]
    assert (level[0], level[-1]) == (1, 4)
    assert len(level) >= 800
    assert 0 <= np.diff(level).min() <= np.diff(level).max() < 0.02


def test_a_window_is_held_to_both_its_neighbours(editor, weights, calls, monkeypatch):
    monkeypatch.setattr(windows, "LONGEST", 320)
    decoded = calls(Backbone, "decode")
    parts(editor, weights, *mix_and_stem(7), output="mix")
    (_, first), (_, third), (_, second) = decoded
    torch.testing.assert_close(second[:, 0], first[:, -windows.OVERLAP // 4])
    torch.testing.assert_close(second[:, -1], third[:, windows.OVERLAP // 4 - 1])


def test_vocoding_by_windows_is_vocoding_whole_without_its_lag(weights):
    backbone, mel = Backbone(weights, CPU, torch.float32), torch.randn(640, 64)
    plan = [windows.Window(0, 384, False), windows.Window(256, 384, True)]
    with scratch_tape(64) as tape:
        tape.append(mel.numpy())
        audio = np.concatenate(list(finishing.vocoded(backbone, tape, plan)))
        np.testing.assert_allclose(audio[:-80], backbone.vocode(mel)[80 : 640 * 160], atol=1e-4)
        tape.append(np.full((256, 64), np.nan))
        with pytest.raises(NexttakeError, match="not finite"):
            list(finishing.vocoded(backbone, tape, [windows.Window(640, 256, False)]))


def test_running_out_of_memory_shrinks_the_batch(editor, weights, monkeypatch):
    audio, sizes, edit, start = mix_and_stem(3), [], Sampler.edit, Painter.__init__
    expected = parts(editor, weights, *audio, seeds=range(3))

    def cramped(self, z, *rest):
        sizes.append(len(z))
        if len(z) > 2:
            raise torch.OutOfMemoryError
        return edit(self, z, *rest)

    monkeypatch.setattr(Sampler, "edit", cramped)
    monkeypatch.setattr(Painter, "__init__", lambda self, *rest: start(self, *rest) or setattr(self, "batch", 4))
    editor._loaded.clear()
    assert all(map(same, parts(editor, weights, *audio, seeds=range(5))[:3], expected))
    assert sizes == [4, 2, 2, 1]


def test_a_separation_is_kept_and_the_cache_is_bounded(editor, base_settings, calls, tmp_path):
    mix, separations = mix_and_stem(1.5)[0], calls(separators, "separated")
    for stem in ("bass", "bass", "drums"):
        with editor.separate(mix, RATE, stem, "demucs", Path(base_settings.demucs_model), lambda done: None) as tape:
            assert tape.shape == mix.shape
    assert len(separations) == 2
    small = Cache(tmp_path / "small", 2500)
    for age, key in enumerate("abac"):
        with small.open(key, lambda file, key=key: file.write(1000 * key.encode())) as file:
            os.utime(file.name, (age, age))
    assert {path.read_bytes()[:1] for path in (tmp_path / "small").iterdir()} == {b"a", b"c"}


def test_open_unmix_loads_its_published_layout(tmp_path):
    with pytest.raises(NexttakeError, match="Cannot load"):
        separators.open_unmix(tmp_path, CPU)
    import openunmix

    networks = openunmix.umxhq_spec(pretrained=False)
    for name in models.UNMIX_FILES:
        network = networks[name.partition("-")[0]]
        network.output_scale.data.zero_()
        network.output_mean.data.fill_(name.startswith("bass"))  # so the whole mix is bass
        torch.save(network.state_dict() | {"stft.window": torch.ones(4096)}, tmp_path / name)
    separate, stereo = separators.open_unmix(tmp_path, CPU), torch.randn(2, 3000)
    assert decibels((separate(stereo, "bass") - stereo).numpy()) < -20
    assert decibels(separate(stereo, "vocals").numpy()) < -60


def test_only_whole_safetensors_of_the_right_class_load(weights, tmp_path):
    stored = load_file(weights / "text_encoder_2/model.safetensors")
    (tmp_path / "config.json").write_bytes((weights / "text_encoder_2/config.json").read_bytes())
    torch.save(stored, tmp_path / "pytorch_model.bin")
    with pytest.raises(NexttakeError, match="Cannot load"):
        component(T5EncoderModel, tmp_path)
    del stored["encoder.final_layer_norm.weight"]
    save_file(stored, tmp_path / "model.safetensors", {"format": "pt", "klass": "builtins.dict"})
    with pytest.raises(NexttakeError, match=r"lacks encoder\.final_layer_norm"):
        component(T5EncoderModel, tmp_path)
    with pytest.raises(NexttakeError, match="not an HT-Demucs"):
        separators.demucs(tmp_path, CPU)


@pytest.mark.parametrize(("target", "tokens"), [("violin", 1), ("old violin", 4), ("二胡", 1)])
def test_the_token_mask_covers_the_phrase(weights, target, tokens):
    assert TextEncoders(weights).encode(prompts.build(target, False)).token_mask.sum() == tokens
