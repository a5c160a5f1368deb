"""Transkun 2.0, the listener's peer in speed and in accuracy, where `pip install transkun` has been run."""

from collections.abc import Callable
from importlib import resources
from importlib.util import find_spec

import numpy as np
import torch

from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.audio.notes import Notes, notes_of

RATE = 44_100
IS_INSTALLED = find_spec("transkun") is not None


def load() -> Callable[[Floats], Notes]:
    import moduleconf

    folder = resources.files("transkun") / "pretrained"
    part = moduleconf.parseFromFile(str(folder / "2.0.conf"))["Model"]
    model, saved = part.module.TransKun(conf=part.config).eval(), torch.load(str(folder / "2.0.pt"), "cpu")
    model.load_state_dict(saved.get("best_state_dict") or saved["state_dict"], strict=False)

    @torch.no_grad()
    def transcribe(audio: Floats) -> Notes:
        events = model.transcribe(torch.from_numpy(audio))
        rows = [(e.start, e.end - e.start, e.pitch, e.velocity) for e in events if e.pitch > 0]  # the rest are pedals
        return notes_of(*np.reshape(rows, (-1, 4)).T)

    return transcribe
