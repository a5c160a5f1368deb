"""The three networks in plain torch: the form that is trained, and that runs on a GPU."""

import hashlib
from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from nexttake.bridge.errors import NexttakeError

WEIGHTS = Path(__file__).parent.parent / "weights"
Network = TypeVar("Network", bound=nn.Module)


def file_name(network: type[nn.Module]) -> str:
    return f"{network.__name__.lower()}.safetensors"


def weights_file(network: type[nn.Module], own: Path | None = None) -> Path:
    """The one in the folder `own`, if that has one."""
    return own / file_name(network) if own and (own / file_name(network)).exists() else WEIGHTS / file_name(network)


def stamp(network: type[nn.Module], own: Path | None = None) -> str:
    return hashlib.sha256(weights_file(network, own).read_bytes()).hexdigest()


def trained(network: type[Network], own: Path | None = None) -> Network:
    model, path = network(), weights_file(network, own)
    try:
        model.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError):
        raise NexttakeError(f"{path} is damaged or of another network; train or install it again.", "failed") from None
    return model.eval().requires_grad_(False)
