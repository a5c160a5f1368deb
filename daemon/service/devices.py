"""The `device` setting -> a torch device."""

import torch

from nexttake.bridge.errors import NexttakeError


def chosen(setting: str) -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(setting)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise NexttakeError(f"There is no device {setting}; set NEXTTAKE_DEVICE to auto, then restart.", "failed")
    return device
