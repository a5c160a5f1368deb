"""Swaps a trained network's layers for their compiled forms."""

from torch import nn

from nexttake.daemon.kernels.matmul import FusedLinear
from nexttake.daemon.pco_mamba.kernels.bands import FusedBands
from nexttake.daemon.pco_mamba.kernels.mixer import FusedMamba
from nexttake.daemon.pco_mamba.networks import Network
from nexttake.daemon.pco_mamba.networks.listener import ComplexBands
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba


def fused(network: Network) -> Network:
    """The same network, changed in place, for inference on a CPU."""
    for name, layer in network.named_children():
        match layer:
            case ComplexMamba():
                setattr(network, name, FusedMamba(layer))
            case ComplexBands():
                setattr(network, name, FusedBands())
            case nn.Linear():
                setattr(network, name, FusedLinear(layer))
            case _:
                fused(layer)
    return network
