"""`nexttake eval`."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import with_settings
from nexttake.daemon.cli.training import EXISTING, research_extra, studio_flags

if TYPE_CHECKING:
    from nexttake.daemon.research.evaluation.perception import Clap
    from nexttake.daemon.research.evaluation.report import Table

FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
clap_flag = click.option("--clap", metavar="MODEL", help="A hub id or a folder. Without it, its measures are left out.")
most_flag = click.option("--most", default=10**6, type=click.IntRange(1), show_default=False, help="Use only so many.")


@click.group("eval", context_settings={"show_default": True})
def evaluate() -> None:
    """Measure the music as the papers do. Tables go to standard output and, with plots, to a folder."""


def suite(tables: Callable[..., Iterable["Table"]]) -> click.Command:
    @evaluate.command()
    @click.option("-o", "--out", default="evaluation", type=click.Path(file_okay=False, path_type=Path))
    @with_settings
    @functools.wraps(tables)
    def command(settings: Settings, out: Path, **values: Any) -> None:
        import torch

        out.mkdir(parents=True, exist_ok=True)
        with research_extra(), torch.no_grad():
            for table in tables(settings, out, **values):
                click.echo(table.markdown())
                table.write(out)

    return command


def _clap(source: str | None) -> "Clap | None":
    if not source:
        return None
    from nexttake.daemon.research.evaluation.perception import Clap

    return Clap(source)


@suite
@click.argument("recordings", type=FOLDER)
@clap_flag
@most_flag
def piano(settings: Settings, out: Path, recordings: Path, clap: str | None, most: int) -> Iterable["Table"]:
    """Listener, performer and fidelity, on MAESTRO's test split or on audio files that each have a .mid."""
    import torch

    from nexttake.daemon.pco_mamba.engine import Engine
    from nexttake.daemon.research.evaluation import piano

    return piano.tables(Engine.of(settings, torch.device("cpu")), piano.recordings(recordings, most), _clap(clap))


@suite
@click.argument("data", nargs=-1, required=True, type=EXISTING)
@click.option("--split", default="test", type=click.Choice(["validation", "test"]))
@click.option("--prompts", default=300, type=click.IntRange(0))
@click.option("--temperature", multiple=True, default=[1.0], type=click.FloatRange(0.1, 2), help="Can be repeated.")
def composer(
    settings: Settings, out: Path, data: list[Path], split: str, prompts: int, temperature: list[float]
) -> Iterable["Table"]:
    """Nats a note, and musical sense beside the true continuations and a Markov chain."""
    from nexttake.daemon.research.evaluation import composer
    from nexttake.daemon.research.training import corpus

    return composer.tables(settings.piano_weights, corpus.split(corpus.pieces(data), split), prompts, temperature)


@suite
def scaling(settings: Settings, out: Path) -> Iterable["Table"]:
    """Seconds a minute and peak memory, from 10 to 600 s."""
    from nexttake.daemon.research.evaluation import scaling

    return scaling.tables(settings)


@suite
@click.argument("recordings", type=FOLDER)
@click.argument("data", nargs=-1, required=True, type=EXISTING)
@click.option("--steps", default=500, type=click.IntRange(1), help="For each network.")
@studio_flags
@clap_flag
@most_flag
def ablations(settings: Settings, out: Path, recordings: Path, data: list[Path], **flags: Any) -> Iterable["Table"]:
    """PCo-Mamba's M0 to M5, trained on DATA and scored on RECORDINGS, on the CPU."""
    from nexttake.daemon.research.evaluation import ablations, piano
    from nexttake.daemon.research.training import corpus, fitting, teaching

    clips, studio = piano.recordings(recordings, flags["most"]), teaching.studio_of(flags["pianos"], flags["modelled"])
    plan = fitting.Plan(out, 0, flags["steps"], compiled=flags["compiled"])
    return ablations.tables(corpus.pieces(data), studio, clips, plan, _clap(flags["clap"]))


@suite
@click.argument("songs", type=FOLDER)
@click.argument("prompts", type=FOLDER)
@click.option("--methods", default="polyphonia,sdedit,ddim,ddpm,remix", help="With commas; or all, or none.")
@click.option("--outputs", multiple=True, type=FOLDER, help="Another system's, as SONG/TASK.wav; can be repeated.")
@click.option(
    "--steps", default=100, type=click.IntRange(1, 250), help="Polyphonia's; the baselines have twice as many."
)
@clap_flag
@most_flag
def edits(settings: Settings, out: Path, songs: Path, prompts: Path, methods: str, **flags: Any) -> Iterable["Table"]:
    """Polyphonia, its ablations and its baselines, over PolyEvalPrompts on a MUSDB18-HQ or MusicDelta folder."""
    from nexttake.daemon.research.evaluation import editing, edits

    names = {"all": editing.METHODS, "none": []}.get(methods, methods.replace(",", " ").split())
    if unknown := set(names) - set(editing.METHODS):
        raise NexttakeError(f"There is no method {min(unknown)!r}; choose from {', '.join(editing.METHODS)}.")
    editor, tasks = functools.partial(editing.Editor, settings, flags["steps"]), list(edits.tasks_in(prompts))
    return edits.tables(songs, tasks, names, list(flags["outputs"]), editor, _clap(flags["clap"]), out, flags["most"])
