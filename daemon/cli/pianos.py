"""`nexttake pianos`."""

import shutil
from pathlib import Path

import click

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import with_settings
from nexttake.daemon.pco_mamba import shelf


@click.group(invoke_without_command=True)
@with_settings
def pianos(settings: Settings) -> None:
    """List, add or remove the pianos that takes are played on."""
    if not click.get_current_context().invoked_subcommand:
        for name, folder in shelf.folders(settings.pianos).items():
            owner = "shipped" if folder.parent == shelf.SHIPPED else "yours"
            click.echo(f"{name:<24} {len(shelf.samples(folder)):4} notes  {owner}")


@pianos.command()
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("--name", help="By default, the source's.")
@with_settings
def add(settings: Settings, source: Path, name: str | None) -> None:
    """Add an SFZ file, an NSynth folder, or a folder of notes named like C4_80.wav. The samples are copied."""
    from nexttake.daemon.pco_mamba import sample_sets

    settings.make_home()
    for added in sample_sets.add(source.resolve(), name or source.resolve().stem, settings.pianos):
        click.echo(added)


@pianos.command()
@click.argument("name")
@with_settings
def remove(settings: Settings, name: str) -> None:
    """Remove one of your own pianos."""
    folder = shelf.folders(settings.pianos).get(name.strip().lower())
    if not folder or folder.parent == shelf.SHIPPED:
        raise NexttakeError(f"You have no piano {name!r}; `nexttake pianos` lists them.")
    shutil.rmtree(folder)
    for entry in ("samples", "index"):
        shelf.cached(settings.piano_cache, folder, entry).unlink(missing_ok=True)
