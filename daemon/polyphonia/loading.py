"""Loads one part of a checkpoint. The stock pipeline is not used: it fails with current transformers."""

from pathlib import Path
from typing import Any

import torch

from nexttake.bridge.errors import NexttakeError


def damaged(path: Path, cause: object) -> NexttakeError:
    said = str(cause).strip().partition("\n")[0][:200]
    return NexttakeError(f"Cannot load {path} ({said}); run `nexttake models check`.", "failed")


def component(kind: Any, folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    """Only safetensors are read. Both libraries would fill in missing weights at random, so that is refused."""
    try:
        model, report = kind.from_pretrained(
            folder, use_safetensors=True, local_files_only=True, output_loading_info=True, dtype=dtype
        )
    except NexttakeError:
        raise
    except Exception as error:
        raise damaged(folder, error) from error
    if report["missing_keys"]:
        raise damaged(folder, f"it lacks {min(report['missing_keys'])}")
    return model.eval().requires_grad_(False)
