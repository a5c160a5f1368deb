"""When a CUDA graph is recorded and replayed, as far as that shows without a GPU."""

from contextlib import nullcontext
from unittest import mock

import torch
from diffusers import AudioLDM2UNet2DConditionModel
from torch.utils._pytree import tree_leaves

from checkpoints import TINY_UNET
from nexttake.daemon.kernels import graphs
from nexttake.daemon.polyphonia.sampler import Method
from nexttake.daemon.polyphonia.unet import UNet
from nexttake.daemon.research.bench_edit import random_case, tuned


def captured(step, stream, pool):
    """A replay reads and writes the very tensors that were recorded."""
    outputs = step()
    return mock.Mock(replay=lambda: torch._foreach_copy_(tree_leaves(outputs), tree_leaves(step()))), outputs


def simulated(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(graphs, "_captured", mock.Mock(wraps=captured))
    monkeypatch.setattr(made := graphs.Graphs(torch.device("cpu")), "_stream", object())
    return made


def test_a_replay_sees_new_and_changed_arguments(monkeypatch):
    call, x, results = simulated(monkeypatch), torch.ones(3), []
    for y in torch.arange(4.0):
        results.append(call(torch.mul, x.add_(1), y))
    assert [float(result[0]) for result in results] == [0, 3, 8, 15]
    assert graphs._captured.call_count == 1
    for size in range(4, 40):
        assert [call(torch.neg, torch.full((size,), i))[0] for i in range(3)] == [0, -1, -2]
    assert len(call._kept) == graphs.KEPT


def test_one_unets_graphs_serve_other_prompts_and_methods(monkeypatch):
    stock = AudioLDM2UNet2DConditionModel(**TINY_UNET | {"layers_per_block": 1}).eval().requires_grad_(False)
    plain, replayed = UNet(stock), UNet(stock)
    replayed.graphs = simulated(monkeypatch)
    for method in (Method(3, schedule="linear"), Method(2, 2, 5)):
        case = random_case(stock, 32, method.steps)
        torch.testing.assert_close(tuned(replayed, method, case), tuned(plain, method, case))
    assert graphs._captured.call_count == 2
