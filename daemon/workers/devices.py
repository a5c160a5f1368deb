"""The `device` setting -> torch devices."""

import torch

from nexttake.bridge.errors import NexttakeError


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
    # The piano goes note by note and block by block, which suits a CPU; a session's saved state then opens anywhere.
    cpu = [torch.device("cpu")]
    return {"edit": devices, "piano": cpu if setting == "auto" else devices[:1], "live": cpu}[lane]
