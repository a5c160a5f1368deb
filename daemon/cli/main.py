"""The entry point: the commands under one group, and every expected failure as one line."""

import sys
from typing import NoReturn

import click

from nexttake.bridge import VERSION
from nexttake.bridge.errors import NexttakeError, from_os
from nexttake.daemon.cli import (
    autostart,
    benching,
    doctor,
    evaluating,
    making,
    managing,
    pianos,
    playing,
    reaper,
    sessions,
    training,
    watching,
    weights,
)

EXIT_CODES = {"invalid": 2, "unknown": 2, "cancelled": 130}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(VERSION, prog_name="nexttake", message="%(prog)s %(version)s")
def nexttake() -> None:
    """Select audio, get the next take."""


for command in [
    *making.COMMANDS,
    *managing.COMMANDS,
    benching.bench,
    training.train,
    evaluating.evaluate,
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
