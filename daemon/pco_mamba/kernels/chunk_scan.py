"""The complex scan on mamba-ssm's real one, whose Triton kernels the `cuda` extra installs."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from torch import Tensor

from nexttake.daemon.pco_mamba.networks import Network
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba, rotated, times

CHUNK = 64  # the kernels need a power of two


def mapped_scan(
    real_scan: Callable[..., tuple[Tensor, Tensor]],
    x: Tensor,
    step: Tensor,
    write: Tensor,
    read: Tensor,
    decay: Tensor,
    frequency: Tensor,
    hidden: Tensor | None,
    chunk: int,
) -> tuple[Tensor, Tensor | None]:
    """As `ssm.scan`, with each head as a group. The angles run over the whole call, so that should be one block."""
    steps = step.mT[..., None]
    write, read, _, cos, sin = rotated(steps, write[:, None].float(), read[:, None].float(), decay, frequency)
    # The kernel scales B by the step itself.
    write, read = (part.transpose(1, 2).to(x.dtype) for part in (write / steps.clamp(min=1e-12), read))
    initial = None if hidden is None else hidden.mT
    y, final = real_scan(x, step, decay, write, read, CHUNK, initial_states=initial, return_final_states=True)
    return y, None if hidden is None else times(final.float().mT, cos[:, :, -1, :, None], sin[:, :, -1, :, None], -2)


def with_chunk_scan(network: Network) -> Network:
    """The same network, changed in place if it is on CUDA and the extra is installed."""
    if next(network.parameters()).is_cuda and find_spec("mamba_ssm"):
        from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

        for layer in network.modules():
            if isinstance(layer, ComplexMamba):
                layer.scan = partial(mapped_scan, mamba_chunk_scan_combined)
    return network
