"""The entry point: the commands under one group, and every expected failure as one line."""

import gc
import os
import pkgutil
import sys
from typing import NoReturn

import click

from nexttake.bridge import VERSION
from nexttake.bridge.errors import NexttakeError, from_os

EXIT_CODES = {"invalid": 2, "unknown": 2, "cancelled": 130}
COMMANDS = {
    "continue": "making:continue_piano",
    "edit": "making:edit",
    "transcribe": "making:transcribe",
    "demo": "making:demo",
    "play": "playing:play",
    "watch": "watching:watch",
    "serve": "managing:serve",
    "status": "managing:status",
    "stop": "managing:stop",
    "jobs": "managing:jobs",
    "cancel": "managing:cancel",
    "presets": "managing:list_presets",
    "sessions": "sessions:sessions",
    "pianos": "pianos:pianos",
    "models": "weights:manage_models",
    "doctor": "doctor:doctor",
    "install-reaper": "reaper:install_reaper",
    "install-service": "autostart:install_service",
    "completion": "main:completion",
    "train": "training:train",
    "eval": "evaluating:evaluate",
    "bench": "benching:bench",
}


class _Commands(click.Group):
    """Imports only the one that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return pkgutil.resolve_name(f"{__package__}.{COMMANDS[cmd_name]}") if cmd_name in COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(VERSION, prog_name="nexttake", message="%(prog)s %(version)s")
def nexttake() -> None:
    """Select audio, get the next take."""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, flags and paths in a shell."""
    from click.shell_completion import shell_complete

    shell_complete(nexttake, {}, "nexttake", "_NEXTTAKE_COMPLETE", f"{shell}_source")


def _fail(error: NexttakeError) -> NoReturn:
    click.echo(f"nexttake: {error.message} [{error.code}]", err=True)
    sys.exit(EXIT_CODES.get(error.code, 1))


def main() -> None:
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every package's metadata
    gc.set_threshold(100_000)  # imports make many objects and no garbage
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
    finally:
        gc.freeze()  # or the interpreter collects everything once more on its way out
