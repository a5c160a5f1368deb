"""The `device` setting -> torch devices."""

import torch

from nexttake.bridge.errors import NexttakeError
from nexttake.daemon.kernels.compilers import has_triton


def _present() -> dict[str, list[str]]:
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    apple = ["mps"] * torch.backends.mps.is_available()
    return {"auto": gpus or apple or ["cpu"], "cuda": gpus, "mps": apple, "cpu": ["cpu"]} | {gpu: [gpu] for gpu in gpus}


def chosen(setting: str, lane: str) -> list[torch.device]:
    """One for each of the lane's workers on this machine."""
    present, names = _present(), setting.split(",")
    if missing := [name for name in names if not present.get(name)]:
        raise NexttakeError(f"There is no device {missing[0]}; set NEXTTAKE_DEVICE to auto, then restart.", "failed")
    devices = [torch.device(device) for name in names for device in present[name]]
    if lane == "edit":
        return devices
    if lane == "piano" and setting != "auto":
        return devices[:1]
    # The last card, since edits fill them from the first. Sessions keep to the CPU, so that their state opens anywhere.
    return devices[-1:] if lane == "piano" and has_triton(devices[-1]) else [torch.device("cpu")]


def adopt(device: torch.device) -> torch.device:
    """As this process's own: whatever names no card would otherwise take memory on the first."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device
