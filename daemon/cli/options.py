"""Flags that several commands share, and those that come from the protocol's models."""

import functools
from collections.abc import Callable
from typing import Any, get_args

import click

from nexttake.bridge.checked import Checked
from nexttake.bridge.settings import Settings

Command = Callable[..., Any]
ANY_PATH = click.Path(readable=False)  # for the shell to complete; the daemon checks it


def with_settings(command: Command) -> Command:
    """Adds the settings' flags, and passes the command its `Settings` first."""

    @click.option("--home", metavar="FOLDER", help="For the journal, the log and your presets.")
    @click.option("--port", metavar="N", help="The daemon's UDP port.  [default: 9770]")
    @click.option("--device", metavar="NAME", help="auto, cpu, mps or cuda, if the daemon has to be started.")
    @functools.wraps(command)
    def wrapped(home: str | None, port: str | None, device: str | None, **values: Any) -> Any:
        return command(Settings.load(home=home, port=port, device=device), **values)

    return wrapped


def request_flags(kind: type[Checked], without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """A flag for each of the request's keys. Values stay text: the request's model checks them."""

    def decorate(command: Command) -> Command:
        for name, field in reversed(kind.model_fields.items()):
            if field.is_required() or name in ("reply", "token", "session", *without):
                continue
            flags = ["-o", "--out"] if name == "out" else ["--" + name.replace("_", "-")]
            numeric = {int, float} & {field.annotation, *get_args(field.annotation)}
            default = "" if field.default is None else f"  [default: {field.default}]"
            metavar = "N" if numeric else name.upper()
            kind_of = ANY_PATH if name in ("out", "stem_file") else None
            command = click.option(*flags, type=kind_of, metavar=metavar, help=f"{field.description}{default}")(command)
        return command

    return decorate
