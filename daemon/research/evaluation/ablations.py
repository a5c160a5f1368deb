"""PCo-Mamba's M0 to M5. Each listener, and the performer, is trained afresh for the same number of steps."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from nexttake.daemon.pco_mamba import shelf
from nexttake.daemon.pco_mamba.engine import Engine
from nexttake.daemon.pco_mamba.hearing import Ear
from nexttake.daemon.pco_mamba.networks import file_name, trained
from nexttake.daemon.pco_mamba.networks.listener import Listener
from nexttake.daemon.pco_mamba.networks.performer import RATE, Performer
from nexttake.daemon.pco_mamba.networks.ssm import ComplexMamba
from nexttake.daemon.research.evaluation import piano, signals
from nexttake.daemon.research.evaluation.report import Table, mean
from nexttake.daemon.research.training.corpus import Piece
from nexttake.daemon.research.training.fitting import Plan, Run, Task
from nexttake.daemon.research.training.listening import Listening
from nexttake.daemon.research.training.performing import Performing
from nexttake.daemon.research.training.studio import Studio

if TYPE_CHECKING:
    from nexttake.daemon.research.evaluation.perception import Clap

COMPLEX, ADAPTIVE, BI_AXIAL, RETRIEVAL, FLOW = range(1, 6)
NAMES = {
    0: "M0 real poles",
    COMPLEX: "M1 + complex poles",
    ADAPTIVE: "M2 + band-adaptive step",
    BI_AXIAL: "M3 + bi-axial neck",
    RETRIEVAL: "M4 + retrieval",
    FLOW: "M5 + flow",
}


@torch.no_grad()
def reduce(model: Listener, level: int) -> None:
    """Holds the weights to what a network without the later parts could express, so that the same code runs it."""
    for layer in (layer for layer in model.modules() if isinstance(layer, ComplexMamba)):
        if level < COMPLEX:
            layer.log_frequency.fill_(-30)
        for by_band in (layer.step_gain, layer.step_bias) if level < ADAPTIVE else ():
            by_band.copy_(by_band.mean(0))
    for layer in [*model.upwards, *model.downwards] if level < BI_AXIAL else ():
        layer.project_out.weight.zero_()


class Reduced(Listening):
    level = BI_AXIAL

    def constrain(self) -> None:
        reduce(self.model, self.level)


def _train(task: Task, plan: Plan) -> None:
    plan.out.mkdir(exist_ok=True)
    Run(task, plan, "ablation").finish()


def _is_trained(network: type[torch.nn.Module], folder: Path) -> bool:
    return (folder / file_name(network)).exists() and not any(folder.glob(f"{network.__name__.lower()}.checkpoint"))


def tables(
    pieces: list[Piece], studio: Studio, clips: list[piano.Recording], plan: Plan, clap: "Clap | None"
) -> Iterator[Table]:
    rows = {}
    for level, name in NAMES.items():
        own = plan._replace(out=plan.out / f"M{min(level, BI_AXIAL)}-{plan.steps}-steps")
        torch.manual_seed(plan.seed)
        with torch.enable_grad():
            if not _is_trained(Listener, own.out):
                task = Reduced(Listener(), pieces, studio)
                task.level = level
                _train(task, own._replace(rate=5e-3))
            if level == FLOW and not _is_trained(Performer, own.out):
                _train(Performing(Performer(), pieces, studio, Ear(trained(Listener, own.out))), own)
        engine = Engine(torch.device("cpu"), own.out / "cache", weights=own.out)
        for library in shelf.folders(None):
            engine.library.index(library)  # before the clock starts
        began, parts = time.perf_counter(), (int(level >= FLOW), 0, None if level >= RETRIEVAL else shelf.DEFAULT_PIANO)
        heard = [engine.transcribe(clip.mono[:, None], RATE) for clip in clips]
        made = [piano.performed(engine, clip, notes, *parts) for clip, notes in zip(clips, heard, strict=True)]
        pace = 60 * (time.perf_counter() - began) / sum(len(clip.mono) / RATE for clip in clips)
        scores = mean([{"onset F1": signals.onset_f1(clip.notes, x)} for clip, x in zip(clips, heard, strict=True)])
        rows[name] = scores | piano.fidelity(made, clips, clap) | {"seconds a minute": pace}
    yield Table(
        "Ablations", rows, f"Each recording is heard, and its second half played again. {plan.steps} steps each."
    )
