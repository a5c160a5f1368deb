"""`nexttake sessions`."""

from typing import TYPE_CHECKING

import click

from nexttake.bridge.client import Client, new_id
from nexttake.bridge.protocol import Fork
from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.making import full_path
from nexttake.daemon.cli.options import with_settings

if TYPE_CHECKING:
    from nexttake.daemon.sessions.store import Store


def _store(settings: Settings) -> "Store":
    from nexttake.daemon.sessions.store import Store

    return Store(settings.sessions)


@click.group(invoke_without_command=True)
@with_settings
def sessions(settings: Settings) -> None:
    """List, fork, export or delete the saved sessions."""
    for record in [] if click.get_current_context().invoked_subcommand else _store(settings).all():
        stretches = sum(step.kind == "stretch" for step in record.steps)
        click.echo(f"{record.name:<24} {record.end:8.1f} s  {stretches} stretches")


@sessions.command()
@click.argument("name")
@click.argument("new_name")
@click.option("--seed", metavar="N", help="Gives the copy another future.")
@with_settings
def fork(settings: Settings, name: str, new_name: str, seed: str | None) -> None:
    """Copy a session."""
    Client(settings).takes(Fork.checked({"id": new_id(), "session": name, "new_name": new_name, "seed": seed}))


@sessions.command()
@click.argument("name")
@click.option("-o", "--out", default=".", metavar="OUT", help="A .wav file, or a folder.  [default: this one]")
@with_settings
def export(settings: Settings, name: str, out: str) -> None:
    """Write all that a session heard and played, as MIDI and performed on its piano."""
    record = _store(settings).open(name)
    from nexttake.daemon.sessions.export import export

    for path in export(settings, record, full_path(out)):
        click.echo(path)


@sessions.command()
@click.argument("name")
@with_settings
def delete(settings: Settings, name: str) -> None:
    """Delete a session. Its takes stay."""
    _store(settings).delete(name)
