"""What a CUDA graph asks of the steps, and when it is replayed, as far as that shows without a GPU."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch
from diffusers import AudioLDM2UNet2DConditionModel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from checkpoints import TINY_UNET
from nexttake.daemon.kernels import graphs
from nexttake.daemon.pco_mamba.hearing import FIRST_FRAME
from nexttake.daemon.pco_mamba.networks import listener, performer
from nexttake.daemon.polyphonia.sampler import Method
from nexttake.daemon.polyphonia.unet import UNet
from nexttake.daemon.research.bench_edit import random_case, tuned


class Recorder:
    """A replay reads and writes the very tensors that were recorded."""

    def rehearse(self, step):
        return step()

    def record(self, step, pool):
        outputs = step()

        def replay():
            torch._foreach_copy_(tree_leaves(outputs), tree_leaves(step()))

        return mock.Mock(replay=replay), outputs


def simulated(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(made := graphs.Graphs(torch.device("cpu")), "_recorder", mock.Mock(wraps=Recorder()))
    return made


def test_a_replay_sees_new_and_changed_arguments(monkeypatch):
    call, x, results = simulated(monkeypatch), torch.ones(3), []
    for y in torch.arange(4.0):
        results.append(call(torch.mul, x.add_(1), y))
    assert [float(result[0]) for result in results] == [0, 3, 8, 15]
    assert call._recorder.record.call_count == 1
    for size in range(4, 40):
        assert [call(torch.neg, torch.full((size,), i))[0] for i in range(3)] == [0, -1, -2]
    assert len(call._seen) == graphs.KEPT


def test_one_unets_graphs_serve_other_prompts_and_methods(monkeypatch):
    torch.manual_seed(0)
    stock = AudioLDM2UNet2DConditionModel(**TINY_UNET | {"layers_per_block": 1}).eval().requires_grad_(False)
    plain, replayed = UNet(stock), UNet(stock)
    replayed.graphs = simulated(monkeypatch)
    for method in (Method(3, schedule="linear"), Method(2, 2, 5)):
        case = random_case(stock, 32, method.steps)
        torch.testing.assert_close(tuned(replayed, method, case), tuned(plain, method, case))
    assert replayed.graphs._recorder.record.call_count == 2


class OnTheDeviceAlone(TorchDispatchMode):
    """A graph can hold no copy from the host. And a tensor on `meta` has no values, so none can be read back."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        assert all(x.is_meta for x in tree_leaves((args, result)) if isinstance(x, torch.Tensor)), operation
        return result


@pytest.mark.parametrize("network", [listener.Listener, performer.Performer])
def test_the_pianos_networks_can_be_recorded(network):
    model = network().to("meta").requires_grad_(False)
    with torch.device("meta"):
        levels = torch.zeros(1, 150, performer.BANDS)
        if network is listener.Listener:
            step, inputs = model, [torch.zeros(1, FIRST_FRAME + 149 * listener.HOP), listener.log_frequency_bank()]
        else:
            step, inputs = model.transfer, [levels, levels, model.voicing(levels, levels, levels[..., :1])]
            inputs.append(torch.zeros(1, listener.QUERY))
    states = model.initial_state(1) if network is listener.Listener else [model.initial_state(1)]
    with OnTheDeviceAlone():
        results, _ = step(*inputs, states)
    assert tree_leaves(results)[0].shape[1] == 150
