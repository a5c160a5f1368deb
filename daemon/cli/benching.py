"""`nexttake bench`."""

import importlib
from pathlib import Path

import click

from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import with_settings
from nexttake.daemon.cli.training import research_extra

BENCHMARKS = ("continue", "edit", "mix", "live", "width", "peers", "scale", "cluster")
WITH_PROMPT = ("continue", "mix", "width", "peers")


@click.command()
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True, help="Timed runs of each side.")
@click.option("--only", type=click.Choice(BENCHMARKS), help="Time just this.  [default: continue and edit]")
@click.argument("prompt", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@with_settings
def bench(settings: Settings, prompt: Path | None, rounds: int, only: str | None) -> None:
    """Time a continuation and an edit, each beside its plain reference.

    The continuation uses the first 30 s of PROMPT, or of the built-in phrase repeated, and a daemon of its own.
    The edit uses random weights of the real size, so it needs no download.
    `--only live` times sessions instead, and plays aloud through the default sound device.
    The manual's page of figures says what the others measure.
    """
    for name in [only] if only else BENCHMARKS[:2]:
        with research_extra():
            module = importlib.import_module(f"nexttake.daemon.research.bench_{name}")
        for line in module.report(settings, rounds, *[prompt] * (name in WITH_PROMPT)):
            click.echo(line)
