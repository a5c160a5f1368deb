"""Both forms of the scan against Eq. 1-6 written out, one complex number at a time."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from nexttake.daemon.pco_mamba.kernels.mixer import FusedMamba
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba, scan

SHAPES = [(96, 4, 32, 8), (96, 2, 32, 16), (64, 1, 32, 8), (64, 3, 64, 40)]  # dim, heads, width, modes


def as_complex(z, dim):
    return torch.complex(*z.double().chunk(2, dim))


def recurrence(x, step, write, read, decay, frequency, hidden):
    pole = torch.complex(decay[:, None].expand_as(frequency).double(), frequency.double())
    write, read, hidden, out = as_complex(write, -1), as_complex(read, -1), as_complex(hidden, -2), []
    for t in range(x.shape[1]):
        turn = (step[:, t, :, None] * pole).exp()
        hidden = turn[..., None] * hidden + ((turn - 1) / pole * write[:, t, None])[..., None] * x[:, t, :, None]
        out.append((read[:, t, None, :, None] * hidden).sum(2).real)
    return torch.stack(out, 1).float(), torch.cat([hidden.real, hidden.imag], 2).float()


def random_layer(shape, bands=1):
    torch.manual_seed(0)
    layer = ComplexMamba(*shape, chunk=16, bands=bands).requires_grad_(False)
    for parameter in layer.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return layer


@given(st.integers(1, 70), st.integers(1, 32), st.integers(0, 99))
def test_the_chunked_scan_is_the_recurrence(length, chunk, seed):
    torch.manual_seed(seed)
    x, step = torch.randn(2, length, 3, 4), F.softplus(2 * torch.randn(2, length, 3) - 2)
    inputs = (
        x,
        step,
        *torch.randn(2, 2, length, 10),
        -torch.rand(3) - 0.1,
        4 * torch.rand(3, 5),
        torch.randn(2, 3, 10, 4),
    )
    torch.testing.assert_close(scan(*inputs, chunk), recurrence(*inputs), atol=3e-4, rtol=1e-3)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("loudness", [1e-3, 1, 1e3])
def test_the_fused_layer_is_the_layer_around_the_recurrence(shape, loudness):
    layer = random_layer(shape, bands=3)
    layer.scan = lambda *inputs: recurrence(*inputs[:-1])
    layer.step_gain *= 4  # steps from nearly none to several turns
    u = loudness * torch.randn(6, 141, shape[0])
    _, state = layer.carry(u.flip(1), layer.initial_state(6))
    torch.testing.assert_close(FusedMamba(layer).carry(u, state), layer.carry(u, state), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("backwards", [False, True])
def test_a_fused_sweep_runs_either_way(backwards):
    layer = random_layer(SHAPES[1])
    total, u = torch.randn(2, 5, 16, 96)
    expected = layer.sweep(total, u, backwards)
    torch.testing.assert_close(FusedMamba(layer).sweep(total, u, backwards), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_fused_arithmetic_depends_on_neither_block_nor_batch(shape):
    layer, u = FusedMamba(random_layer(shape)), torch.randn(5, 150, shape[0])
    whole, final = layer.carry(u, layer.initial_state(5))
    state, parts = layer.initial_state(1), []
    for block in u[3:4].tensor_split([1, 2, 9, 17, 20], 1):
        part, state = layer.carry(block, state)
        parts.append(part)
    assert np.array_equal(torch.cat(parts, 1)[0], whole[3])
    assert np.array_equal(state.hidden[0], final.hidden[3])
