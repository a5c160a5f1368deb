"""The entry point: the commands under one group, and every expected failure as one line."""

import sys
from pathlib import Path
from typing import NoReturn

import click

from nexttake.bridge import VERSION
from nexttake.bridge.errors import NexttakeError, from_os
from nexttake.bridge.settings import Settings
from nexttake.daemon.cli import (
    autostart,
    doctor,
    making,
    managing,
    pianos,
    playing,
    reaper,
    sessions,
    watching,
    weights,
)
from nexttake.daemon.cli.options import with_settings

EXIT_CODES = {"invalid": 2, "unknown": 2, "cancelled": 130}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(VERSION, prog_name="nexttake", message="%(prog)s %(version)s")
def nexttake() -> None:
    """Select audio, get the next take."""


@nexttake.command()
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True, help="Timed runs of each side.")
@click.option("--only", type=click.Choice(["continue", "edit", "live"]), help="Time just this.")
@click.argument("prompt", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@with_settings
def bench(settings: Settings, prompt: Path | None, rounds: int, only: str | None) -> None:
    """Time a continuation and an edit, each beside its plain reference.

    The continuation uses the first 30 s of PROMPT, or of the built-in phrase repeated, and a daemon of its own.
    The edit uses random weights of the real size, so it needs no download.
    `--only live` times sessions instead, and plays aloud through the default sound device.
    """
    from nexttake.daemon.research import bench, bench_edit, bench_live

    reports = {"continue": bench.report(settings, prompt, rounds), "edit": bench_edit.report(settings, rounds)}
    reports["live"] = bench_live.report(settings, rounds)
    for name in [only] if only else ("continue", "edit"):
        for line in reports[name]:
            click.echo(line)


for command in [
    *making.COMMANDS,
    *managing.COMMANDS,
    weights.manage_models,
    reaper.install_reaper,
    autostart.install_service,
    doctor.doctor,
    watching.watch,
    playing.play,
    sessions.sessions,
    pianos.pianos,
]:
    nexttake.add_command(command)


def _fail(error: NexttakeError) -> NoReturn:
    click.echo(f"nexttake: {error.message} [{error.code}]", err=True)
    sys.exit(EXIT_CODES.get(error.code, 1))


def main() -> None:
    try:
        sys.exit(nexttake.main(prog_name="nexttake", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "nexttake"
        _fail(NexttakeError(f"{error.format_message().rstrip('.')} (see `{command} --help`)."))
    except click.Abort:
        _fail(NexttakeError("Interrupted.", "cancelled"))
    except NexttakeError as error:
        _fail(error)
    except OSError as error:
        _fail(from_os(error))
