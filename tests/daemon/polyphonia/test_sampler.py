"""The tuned loop against the paper's algorithm as written."""

import copy

import pytest
import torch
import torch.nn.functional as F
from diffusers import AudioLDM2UNet2DConditionModel

from checkpoints import TINY_UNET
from nexttake.daemon.polyphonia import layers, priors, sampler
from nexttake.daemon.polyphonia.attend import attend
from nexttake.daemon.polyphonia.sampler import Method
from nexttake.daemon.polyphonia.unet import UNet
from nexttake.daemon.research.bench_edit import distance, random_case, tuned
from nexttake.daemon.research.literal import Literal

ALL = frozenset({"down", "mid", "up"})


@pytest.fixture(scope="module")
def stock():
    torch.manual_seed(0)
    return AudioLDM2UNet2DConditionModel(**TINY_UNET).eval().requires_grad_(False)


@pytest.mark.parametrize(
    "method",
    [Method(3), Method(3, 6, 4, "linear", ALL), Method(3, schedule="cosine", blocks=frozenset({"up"}))],
    ids=["paper", "all blocks", "up"],
)
@pytest.mark.parametrize("way", ["kept", "recomputed", "portable"])
def test_tuned_equals_literal(stock, monkeypatch, method, way):
    if way == "recomputed":
        monkeypatch.setattr(sampler, "RECORD_BYTES", 0)
    if way == "portable":  # the layers of ARM and CUDA
        monkeypatch.setattr(layers, "_one_dnn", lambda weight: False)
    case = random_case(stock, 96, method.steps)
    reference = Literal(copy.deepcopy(stock), method).edit(*case)
    assert distance(tuned(UNet(stock), method, case), reference) < 1e-4


def test_each_option_changes_the_result(stock):
    unet, case = UNet(stock), random_case(stock, 64, 3)
    changes = [{"guidance": 5}, {"strength": 0}, {"schedule": "linear"}, {"blocks": ALL}]
    paper, *others = (tuned(unet, Method(3, **change), case) for change in [{}, *changes])
    assert all(distance(other, paper) > 1e-3 for other in others)


def test_schedules():
    assert [[round(f(done), 3) for done in (0, 0.25, 1)] for f in sampler.SCHEDULES.values()] == [
        [1, 1, 1],
        [1, 0.75, 0],
        [1, 0.854, 0],
    ]


@pytest.mark.parametrize(("device", "dtype"), [("cpu", torch.bfloat16), ("cuda", torch.float16)])
def test_half_precision_stays_close(stock, device, dtype):
    if layers.fastest_dtype(torch.device(device)) != dtype or (device == "cuda" and not torch.cuda.is_available()):
        pytest.skip(f"no {device} with {dtype}")
    case, half = random_case(stock, 64, 10), UNet(torch.nn.Module.to(copy.deepcopy(stock), device, dtype))
    z = tuned(half, Method(10), case._replace(z=case.z.to(device))).cpu()
    assert distance(z, tuned(UNet(stock), Method(10), case)) < 0.1


@pytest.mark.parametrize(("length", "width"), [(64, 32), (96, 48), (40, 8)])
def test_attend(length, width):
    projected, gate = 1.5 * torch.randn(3, length, 3, 2, width), torch.rand(length, 1)
    q, k, v = projected.unbind(2)
    plain = torch.einsum("bqhw,bkhw->bhqk", q, k)
    for given, logits in [(None, plain), (gate, torch.lerp(plain[-1], plain[:-1], gate))]:
        expected = torch.einsum("bhqk,bkhw->bqhw", logits.softmax(-1), v[: len(logits)])
        torch.testing.assert_close(attend(projected, given), expected, atol=1e-4, rtol=1e-4)


def test_masks_find_the_stem_in_time_and_frequency():
    time = torch.arange(40960) / 16000
    stem, rest = torch.sin(2 * torch.pi * 4000 * time) * (time > 1.28), torch.sin(2 * torch.pi * 200 * time)
    rest = rest + 0.01 * torch.randn_like(time)
    for mask in (priors.ratio_mask(stem, rest), priors.ratio_mask(stem, None), priors.normalised_mask(stem)):
        assert mask[:120].max() == 0
        assert 0.65 < mask[200, 45:].max() <= 1
        grid = priors.guide(mask[:-1], torch.empty(1, 8, 64, 16), torch.ones(1)).gates[256].view(32, 8)
        assert (grid[:15].max(), grid[25].argmax()) == (0, 6)
    assert priors.ratio_mask(rest, rest).mean() == pytest.approx(0.5**0.5, abs=1e-3)
    assert not priors.ratio_mask(0 * stem, F.pad(rest[:9], (0, 40951))).any()
