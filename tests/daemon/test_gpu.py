"""Each GPU path against the CPU's; and without a GPU, as much of each as a CPU can show."""

import copy
import runpy
import sys
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from diffusers import AudioLDM2UNet2DConditionModel
from torch.fx.experimental.proxy_tensor import make_fx

from checkpoints import TINY_UNET
from nexttake.daemon.pco_mamba.kernels import chunk_scan, trunk
from nexttake.daemon.pco_mamba.networks import trained
from nexttake.daemon.pco_mamba.networks.composer import Composer
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba
from nexttake.daemon.polyphonia import layers, sampler
from nexttake.daemon.polyphonia.unet import UNet
from nexttake.daemon.research.bench_edit import distance, random_case, tuned
from nexttake.daemon.workers import devices
from support import ROOT, on_gpu

REFERENCE = ROOT / "build/reference/mamba_ssm/modules/ssd_minimal.py"


def traced(step, device):
    """Like a CUDA graph, it replays its first call's operations, and refuses to read a tensor's value meanwhile."""
    graphs = []

    def replay(*inputs):
        graphs[:] = graphs or [make_fx(lambda *values: step(*values))(*(value.clone() for value in inputs))]
        return graphs[0](*inputs)

    return replay


def check_scan(layer, scan, device):
    u, plain = torch.randn(6, 150, 96), copy.deepcopy(layer)
    _, state = plain.carry(u.flip(1), plain.initial_state(6))
    layer.to(device).scan = partial(chunk_scan.mapped_scan, scan)
    y, after = layer.carry(u.to(device), type(state)(*(part.to(device) for part in state)))
    close = partial(torch.testing.assert_close, check_device=False, rtol=1e-3, atol=1e-4 if device == "cpu" else 1e-2)
    close((y, after), plain.carry(u, state))
    close(layer.sweep(u[:, :60].to(device), u[:, :60].to(device), True), plain.sweep(u[:, :60], u[:, :60], True))


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return ComplexMamba(96, 4, 32, 8, 64, bands=3).requires_grad_(False)


@pytest.mark.skipif(not REFERENCE.exists(), reason="run `make build/reference`")
def test_the_complex_scan_maps_onto_mamba_ssms_reference(layer):
    with mock.patch.dict(sys.modules, {"mamba_ssm.ops.triton.ssd_combined": mock.Mock()}):  # it needs Triton
        minimal = runpy.run_path(str(REFERENCE))["ssd_minimal_discrete"]

    def as_the_kernel_is_called(x, dt, a, b, c, chunk, initial_states, return_final_states):
        length = x.shape[1]
        x, dt, b, c = (F.pad(v, (0, 0, 0, 0, 0, -length % chunk)) for v in (x, dt[..., None], b, c))
        y, final = minimal(
            x * dt, a * dt[..., 0], b, c, chunk, None if initial_states is None else initial_states[:, None]
        )
        return y[:, :length], final

    check_scan(layer, as_the_kernel_is_called, "cpu")


@on_gpu("cuda")
def test_the_complex_scan_on_mamba_ssms_kernels(layer):
    check_scan(layer, pytest.importorskip("mamba_ssm.ops.triton.ssd_combined").mamba_chunk_scan_combined, "cuda")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_gpu("cuda"))])
def test_the_composers_graph_follows_the_fused_kernels(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(trunk, "graphed", traced)
    notes, results = np.random.default_rng(0).normal(size=(12, 256)).astype("f4"), []
    for one in (
        trunk.FusedTrunk(trained(Composer).layers),
        trunk.GraphedTrunk(trained(Composer).layers, torch.device(device)),
    ):
        x, states = notes.copy(), trunk.copied(one.blank)
        for block in np.split(x, [8, 9, 10, 11]):
            one.read(block, trunk.copied(states))  # a fork leaves it alone
            one.read(block, states)
        results.append(x)
    np.testing.assert_allclose(*results, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("device", ["cpu", *(pytest.param(name, marks=on_gpu(name)) for name in ("cuda", "mps"))])
def test_the_unets_graphs_follow_its_plain_steps(device, monkeypatch):
    torch.manual_seed(0)
    stock, method = (
        AudioLDM2UNet2DConditionModel(**TINY_UNET | {"layers_per_block": 1}).eval().requires_grad_(False),
        sampler.Method(2, schedule="linear"),
    )
    case = random_case(stock, 32, method.steps)
    expected = tuned(UNet(copy.deepcopy(stock)), method, case)
    if device == "cpu":
        monkeypatch.setattr(sampler, "graphed", traced)
        monkeypatch.setattr(layers, "_one_dnn", lambda weight: False)
        monkeypatch.setattr("nexttake.daemon.polyphonia.attend.WIDTH", 10**6)  # so that it takes the GPU's way
    z = tuned(UNet(stock.to(device)), method, case._replace(z=case.z.to(device)))
    assert distance(z.cpu(), expected) < (1e-4 if device == "cpu" else 1e-2)


def test_edits_use_every_gpu_and_the_piano_one_only_if_asked(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)

    def chosen(setting):
        return [[str(device) for device in devices.chosen(setting, lane)] for lane in ("edit", "piano", "live")]

    assert chosen("auto") == [["cuda:0", "cuda:1", "cuda:2"], ["cpu"], ["cpu"]]
    assert chosen("cuda:2,cuda:0") == [["cuda:2", "cuda:0"], ["cuda:2"], ["cpu"]]
