"""`nexttake train`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import Command, with_settings
from nexttake.daemon.pco_mamba import shelf

EXISTING = click.Path(exists=True, path_type=Path)


@contextmanager
def research_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        extra = "cluster" if error.name == "ray" else "research"
        raise NexttakeError(f"This needs {error.name}; install nexttake with its `{extra}` extra.", "failed") from None


def studio_flags(command: Command) -> Command:
    pianos = "A piano library, or a folder of them; can be repeated.  [default: the shipped ones]"
    command = click.option("--pianos", multiple=True, type=EXISTING, help=pianos)(command)
    command = click.option("--modelled", default=8, type=click.IntRange(0), help="Synthetic pianos besides.")(command)
    return click.option("--compile", "compiled", is_flag=True, help="Faster steps, after minutes of compiling.")(
        command
    )


@click.command(context_settings={"show_default": True})
@click.argument("network", type=click.Choice(["listener", "composer", "performer"]))
@click.argument("data", nargs=-1, required=True, type=EXISTING)
@click.option(
    "--from", "start", metavar="WEIGHTS", help="Fine-tune these: shipped, or a folder.  [default: random ones]"
)
@click.option("--name", help="Keep a composer under this name, for requests to choose.")
@click.option("-o", "--out", type=click.Path(file_okay=False, path_type=Path), help="Or write to this folder.")
@click.option("--minutes", default=10.0, type=click.FloatRange(0, 10**6, min_open=True), help="How long to train.")
@click.option("--steps", type=click.IntRange(1), help="In place of --minutes.")
@click.option("--rate", type=click.FloatRange(0, 1, min_open=True), help="The peak learning rate.")
@click.option("--seed", default=0)
@studio_flags
@with_settings
def train(
    settings: Settings, network: str, start: str | None, name: str | None, out: Path | None, **flags: Any
) -> None:
    """Train a piano network on DATA: MAESTRO's folder, or any folder of MIDI files.

    Run it again to resume. The weights that did best on held-out data are kept, with a model card.
    """
    if name and network == "composer" and not out and shelf.folder_name(name):
        out = settings.make_home() / settings.composers / shelf.folder_name(name)
    elif name or not out:
        raise NexttakeError("Give either -o FOLDER or, for a composer, --name NAME.")
    if start not in (None, "shipped") and not Path(str(start), f"{network}.safetensors").is_file():
        raise NexttakeError(f"{start} has no {network}.safetensors; give --from shipped, or a folder that has.")
    if (out / f"{network}.safetensors").exists() and not (out / f"{network}.checkpoint").exists():
        raise NexttakeError(f"{out} has a trained {network} already; choose another name or folder, or delete it.")
    with research_extra():
        from nexttake.daemon.research.training.fitting import Plan
        from nexttake.daemon.research.training.teaching import Lesson, teach

    lesson = Lesson(network, list(flags.pop("data")), list(flags.pop("pianos")), flags.pop("modelled"), start)
    if card := teach(settings, lesson, Plan(out, **flags)):
        click.echo(card)
        if name:
            click.echo(f"Choose it with --composer {out.name}", err=True)
