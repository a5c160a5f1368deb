"""The three networks in plain torch: the form that is trained, and that runs on a GPU."""

from pathlib import Path
from typing import TypeVar

from safetensors.torch import load_file
from torch import nn

WEIGHTS = Path(__file__).parent.parent / "weights"
Network = TypeVar("Network", bound=nn.Module)


def weights_file(network: type[nn.Module]) -> Path:
    return WEIGHTS / f"{network.__name__.lower()}.safetensors"


def trained(network: type[Network]) -> Network:
    model = network()
    model.load_state_dict(load_file(weights_file(network)))
    return model.eval().requires_grad_(False)
