"""Swaps a trained network's layers for their compiled forms."""

from nexttake.daemon.pco_mamba.kernels.mixer import FusedMamba
from nexttake.daemon.pco_mamba.networks import Network
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba


def fused(network: Network) -> Network:
    """The same network, changed in place, for inference on a CPU."""
    for name, layer in network.named_children():
        setattr(network, name, FusedMamba(layer) if isinstance(layer, ComplexMamba) else fused(layer))
    return network
