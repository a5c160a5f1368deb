"""Where kernels can run."""

from functools import cache

import torch

CPU = torch.device("cpu")


@cache
def has_triton(device: torch.device) -> bool:
    """It needs Linux, a C compiler for its launchers, and for its matrix products an Ampere card or later."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()
    except Exception:
        return False
    return True
