"""The Triton kernels against their plain forms: on CUDA, and in Triton's interpreter."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from nexttake.daemon.kernels.compilers import has_triton
from nexttake.daemon.pco_mamba.kernels.trunk import Trunk
from nexttake.daemon.pco_mamba.networks import trained
from nexttake.daemon.pco_mamba.networks.composer import Composer
from nexttake.daemon.polyphonia import layers
from nexttake.daemon.polyphonia.attend import attend
from support import ROOT

INTERPRETED = bool(os.environ.get("TRITON_INTERPRET"))
DEVICE = torch.device("cpu" if INTERPRETED else "cuda")
with_triton = pytest.mark.skipif(
    not (INTERPRETED or (torch.cuda.is_available() and has_triton(DEVICE))), reason="no cuda device with Triton"
)


@pytest.mark.skipif(INTERPRETED or not (ROOT / "build/reference/triton").exists(), reason="run `make build/reference`")
def test_in_the_interpreter():
    paths = os.pathsep.join(map(str, [ROOT / "build/reference", ROOT / "tests"]))
    words = [sys.executable, "-m", "pytest", "--noconftest", "-k", "not interpreter", __file__]
    done = subprocess.run(words, env=os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": paths}, capture_output=True)
    assert (done.returncode, b"skipped" in done.stdout) == (0, False), done.stdout.decode()


@pytest.fixture
def fused():
    return pytest.importorskip("nexttake.daemon.polyphonia.fused")


def randn(*shape):
    return torch.randn(shape).half().float()


def placed(x):
    return None if x is None else copy.deepcopy(x).to(DEVICE, torch.half)


def scrambled(layer):
    for weight in layer.requires_grad_(False).parameters():
        weight.copy_(randn(*weight.shape))
    return layer


def assert_close(ours, plain):
    torch.testing.assert_close(ours.cpu().float(), plain, atol=4e-3, rtol=4e-3)


@with_triton
@pytest.mark.parametrize(("channels", "time", "is_shifted"), [(16, 260, True), (48, 9, False), (160, 70, True)])
def test_group_norm(fused, channels, time, is_shifted):
    layer, x = scrambled(nn.GroupNorm(4, channels)), (randn(2, channels, 8, time) + 3).half().float()
    shift = randn(1, channels) if is_shifted else None
    ours = fused.group_norm(placed(x), placed(shift), placed(layer), is_shifted)
    assert_close(ours, layers.GroupNorm(layer, is_shifted)(x, shift))


@with_triton
@pytest.mark.parametrize("dim", [256, 640])
def test_layer_norm_and_geglu(fused, dim):
    layer, x = scrambled(nn.LayerNorm(dim)), randn(2, 5, dim)
    for more in (None, randn(2, 5, dim)):
        assert_close(fused.layer_norm(ours := placed(x), placed(more), placed(layer)), layers.LayerNorm(layer)(x, more))
        assert_close(ours, x)
    up = nn.Linear(dim, 2 * dim).requires_grad_(False)
    assert_close(fused.geglu(placed(up(x))), layers.Geglu(up)(x))


@with_triton
@pytest.mark.parametrize(("length", "width"), [(160, 32), (64, 48), (18, 80)])
def test_attention(fused, length, width):
    projected = (randn(3, length, 3, 2, width) * torch.tensor([0.4, 1, 1])[:, None, None]).half().float()
    for gate in (None, randn(length, 1).sigmoid().half().float()):
        assert_close(fused.attend(placed(projected), placed(gate)), attend(projected, gate))


@with_triton
def test_the_composers_step(monkeypatch):
    cuda_trunk = pytest.importorskip("nexttake.daemon.pco_mamba.kernels.cuda_trunk")
    if INTERPRETED:
        monkeypatch.setattr(cuda_trunk, "recorded", lambda step, device: step)
        monkeypatch.setattr(cuda_trunk, "MOST_ROWS", 2)
    stack, notes = trained(Composer).layers[: 2 if INTERPRETED else None], randn(20, 256).numpy()
    plain, ours = Trunk(stack), cuda_trunk.CudaTrunk(copy.deepcopy(stack), DEVICE)
    states = [plain.read(some.copy(), plain.blank) for some in (notes[:9], notes[9:])]

    def played(trunk, states, turns):
        batch, made = trunk.batch(states), []
        for turn, rows in enumerate(turns):
            batch.step(x := notes[[turn] * len(rows)], np.array(rows))
            made.append(x[-1])
        return np.stack(made), batch.states()

    turns = [[0, 1], [1], [0, 1]]
    together, expected = played(ours, states, turns), played(plain, states, turns)
    torch.testing.assert_close(together, expected, atol=2e-4, rtol=2e-4)
    assert np.array_equal(played(ours, states[1:], [[0]] * 3)[0], together[0])
