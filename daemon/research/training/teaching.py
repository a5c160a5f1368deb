"""One `nexttake train`: from files on disk to weights and their model card."""

import hashlib
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from nexttake.bridge import VERSION
from nexttake.bridge.settings import Settings
from nexttake.daemon.pco_mamba import sample_sets, shelf
from nexttake.daemon.pco_mamba.hearing import Ear
from nexttake.daemon.pco_mamba.networks import trained
from nexttake.daemon.pco_mamba.networks.composer import Composer
from nexttake.daemon.pco_mamba.networks.listener import Listener
from nexttake.daemon.pco_mamba.networks.performer import Performer
from nexttake.daemon.research.training import composing, corpus, listening, performing
from nexttake.daemon.research.training.fitting import Outcome, Plan, Run, Task, on_devices, rank
from nexttake.daemon.research.training.studio import Studio
from nexttake.daemon.workers.devices import chosen

NETWORKS: dict[str, Any] = {"listener": Listener, "composer": Composer, "performer": Performer}
FROM_SCRATCH, FEW_NOTES = 1.7, 300_000  # the rate's factor; notes below which it falls, so as not to forget


class Lesson(NamedTuple):
    network: str
    data: list[Path]
    pianos: list[Path]
    modelled: int
    start: str | None  # "shipped", or a folder


def studio_of(sources: list[Path], modelled: int) -> Studio:
    """Each source is a library as `nexttake pianos add` takes or stores it, or a folder of stored ones."""
    with tempfile.TemporaryDirectory() as scratch:
        libraries = []
        for number, source in enumerate(sources or [shelf.SHIPPED]):
            stored = [folder for folder in (source, *sorted(source.glob("[!.]*"))) if shelf.is_stored(folder)]
            libraries += stored or [
                Path(scratch, name) for name in sample_sets.add(source, f"p{number}", Path(scratch))
            ]
        return Studio(libraries, modelled)


def _task(lesson: Lesson, pieces: list[corpus.Piece], out: Path) -> Task:
    kind = NETWORKS[lesson.network]
    origin = None if lesson.start in (None, "shipped") else Path(str(lesson.start))
    model = trained(kind, origin).requires_grad_(True).train() if lesson.start else kind()
    if kind is Composer:
        return composing.Composing(model, pieces)
    studio = studio_of(lesson.pianos, lesson.modelled)
    if kind is Listener:
        return listening.Listening(model, pieces, studio)
    with torch.device("cpu"):
        ear = Ear(trained(Listener, out))
    return performing.Performing(model, pieces, studio, ear)


def _card(lesson: Lesson, pieces: list[corpus.Piece], outcome: Outcome) -> str:
    counts = [f"{sum(len(p.notes) for p in pieces if p.split == name):,} {name}" for name in corpus.SPLITS[:2]]
    processes = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    device = torch.get_default_device()
    machine = (
        torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} {device.type} threads"
    )
    inherited = "CC BY-NC-SA 4.0 (non-commercial), as the shipped weights are, and " * (lesson.start == "shipped")
    origin = Path(lesson.start or "random").name
    lines = [
        f"# A nexttake {lesson.network}\n",
        f"- **Made** on {time.strftime('%Y-%m-%d')} by nexttake {VERSION}, from {origin} weights.",
        f"- **Data:** {', '.join(path.name for path in [*lesson.data, *lesson.pianos])}; notes: {', '.join(counts)}.",
        f"- **Licence:** {inherited}the terms of all that it learned from.",
        f"- **Compute:** {outcome.steps:,} steps in {outcome.seconds / 60:.1f} minutes, on {processes} x {machine}.\n",
        "| held out | before | kept |\n| --- | --- | --- |",
        *(f"| {name} | {outcome.first[name]:.4f} | {value:.4f} |" for name, value in outcome.best.items()),
    ]
    return "\n".join(lines) + "\n"


def teach(settings: Settings, lesson: Lesson, plan: Plan) -> Path | None:
    """Returns the model card, in the one process that writes."""
    pieces = corpus.pieces(lesson.data)
    notes = sum(len(piece.notes) for piece in corpus.split(pieces, "train"))
    plan.out.mkdir(parents=True, exist_ok=True)
    with on_devices(chosen(settings.device, "edit")):
        torch.manual_seed(plan.seed)
        task = _task(lesson, pieces, plan.out)
        factor = max(min(notes / FEW_NOTES, 1) ** 0.5, 0.15) if lesson.start else FROM_SCRATCH
        identity = hashlib.sha256(repr((lesson.network, lesson.start, len(pieces), notes)).encode()).hexdigest()
        outcome = Run(task, plan._replace(rate=plan.rate or factor * task.rate), identity).finish()
        if rank():
            return None
        (card := plan.out / f"{lesson.network}.md").write_text(_card(lesson, pieces, outcome), "utf-8")
        return card
