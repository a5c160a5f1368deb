"""Each GPU path against the CPU's; and without a GPU, as much of each as a CPU can show."""

import copy
import runpy
import sys
from functools import partial
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from diffusers import AudioLDM2UNet2DConditionModel

from checkpoints import TINY_UNET
from nexttake.bridge.client import new_id
from nexttake.bridge.protocol import Continue, Edit
from nexttake.daemon.pco_mamba.kernels import chunk_scan
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba
from nexttake.daemon.polyphonia.sampler import Method
from nexttake.daemon.polyphonia.unet import UNet
from nexttake.daemon.research.bench_edit import distance, random_case, tuned
from nexttake.daemon.research.rig import own_daemon, workers_of
from nexttake.daemon.workers import devices
from support import ROOT, decibels, on_gpu, read

GPUS = [pytest.param(name, marks=on_gpu(name)) for name in ("cuda", "mps")]
REFERENCE = ROOT / "build/reference/mamba_ssm/modules/ssd_minimal.py"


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


@pytest.mark.parametrize("device", GPUS)
def test_the_unets_graphs_follow_its_plain_steps(device):
    """One network goes through other prompts, lengths and methods, and back to the first."""
    stock = AudioLDM2UNet2DConditionModel(**TINY_UNET).eval().requires_grad_(False)
    plain, placed = UNet(copy.deepcopy(stock)), UNet(copy.deepcopy(stock).to(device))
    methods = Method(3, schedule="linear"), Method(4, 2, 5), Method(3, blocks=frozenset({"mid", "up"}))
    for frames, method in [(32, methods[0]), (32, methods[1]), (96, methods[0]), (32, methods[2]), (32, methods[0])]:
        case = random_case(stock, frames, method.steps)
        z = tuned(placed, method, case._replace(z=case.z.to(device)))
        assert distance(z.cpu(), tuned(plain, method, case)) < 1e-2


@pytest.mark.parametrize("device", GPUS)
def test_a_daemon_on_a_gpu_gives_the_cpus_takes(base_settings, daemon, prompt, song, device):
    def takes(client, kind, **options):
        return sorted(client.takes(kind(id=new_id(), seed=0, takes=3, **options)), key=lambda take: take.seed)

    edit = {"path": str(song), "stem": "vocals", "target": "violin", "steps": 3}
    with own_daemon(base_settings, device=device) as gpu:
        for ours, theirs in zip(takes(gpu, Edit, **edit), takes(daemon, Edit, **edit), strict=True):
            assert decibels(read(ours.part)[0] - read(theirs.part)[0]) < decibels(read(theirs.part)[0]) - 15
        ours, again, theirs = (takes(one, Continue, path=str(prompt), seconds=50) for one in (gpu, gpu, daemon))
        assert {worker["device"].partition(":")[0] for worker in workers_of(gpu, "piano")} == {device}
    for first, second, third in zip(*([read(t.path)[0] for t in some] for some in (ours, again, theirs)), strict=True):
        assert decibels(first - second) < decibels(first) - 80
        assert decibels(first) == pytest.approx(decibels(third), abs=3)  # one rounding can change a note


def test_edits_use_every_gpu_and_the_piano_one_that_has_triton(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)

    def chosen(setting):
        return [[str(device) for device in devices.chosen(setting, lane)] for lane in ("edit", "piano", "live")]

    for has_triton, piano in [(True, "cuda:2"), (False, "cpu")]:
        monkeypatch.setattr(devices, "has_triton", mock.Mock(return_value=has_triton))
        assert chosen("auto") == [["cuda:0", "cuda:1", "cuda:2"], [piano], ["cpu"]]
    assert chosen("cuda:2,cuda:0") == [["cuda:2", "cuda:0"], ["cuda:2"], ["cpu"]]
