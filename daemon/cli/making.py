"""The commands that make takes. They are OSC clients: progress goes to standard error, paths to standard output."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from nexttake.bridge.client import Client, new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Edit, FileJob, Progress, Take, Transcribe
from nexttake.bridge.settings import Settings
from nexttake.daemon import DEMO_PHRASE
from nexttake.daemon.cli import progress
from nexttake.daemon.cli.options import ANY_PATH, request_flags, with_settings
from nexttake.daemon.cli.placing import is_among, move_onto
from nexttake.daemon.cli.signals import instead_of_leaving


def full_path(text: str) -> Path:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise NexttakeError(f"The name {text!a} is not valid UTF-8, which OSC needs; rename it.") from None
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path's own raises for a file named ~x


def make(settings: Settings, kind: type[FileJob], source: str, flags: dict[str, Any]) -> None:
    values = {name: value for name, value in flags.items() if value is not None}
    path, out = full_path(source), full_path(values["out"]) if "out" in values else None
    sources = [path]
    if "stem_file" in values:
        sources.append(full_path(values["stem_file"]))
        values["stem_file"] = str(sources[-1])
    if out and is_among(out, sources):
        raise NexttakeError(f"{out} is a source, which is never replaced; choose another name.")
    job = kind.checked(values | {"id": new_id(), "path": str(path), "out": out and str(out)})
    client, takes = Client(settings), []
    try:
        with progress.shown() as show:
            for reply in client.run(job):
                if isinstance(reply, Take):
                    takes.append(reply)
                elif isinstance(reply, Progress):
                    show(reply)
        if out and len(takes) == 1 and not out.is_dir():
            with instead_of_leaving(lambda: None):
                takes = [move_onto(takes[0], out, sources)]
    except KeyboardInterrupt:
        with suppress(NexttakeError):  # it may never have been accepted
            client.cancel(job.id)
        raise
    finally:
        for take in takes:
            click.echo(take.path)
            if take.melody is not None:
                click.echo(f"  seed {take.seed}, melody {take.melody:.2f}, part: {take.part or 'none'}", err=True)


@click.command("continue")
@click.argument("prompt", type=ANY_PATH)
@click.option("--seconds", default="30", metavar="N", show_default=True, help="The take's length.")
@request_flags(Continue)
@with_settings
def continue_piano(settings: Settings, prompt: str, **flags: Any) -> None:
    """Continue the piano in an audio or MIDI file."""
    make(settings, Continue, prompt, flags)


@click.command()
@click.argument("mix", type=ANY_PATH)
@click.option("--stem", default="", metavar="STEM", help=Edit.model_fields["stem"].description)
@click.option("--target", default="", metavar="TEXT", help=Edit.model_fields["target"].description)
@request_flags(Edit)
@with_settings
def edit(settings: Settings, mix: str, **flags: Any) -> None:
    """Change one instrument of a mix."""
    make(settings, Edit, mix, flags)


@click.command()
@click.argument("audio", type=ANY_PATH)
@request_flags(Transcribe)
@with_settings
def transcribe(settings: Settings, audio: str, **flags: Any) -> None:
    """Write the piano notes heard in an audio file as MIDI."""
    make(settings, Transcribe, audio, flags)


@click.command()
@click.option("-o", "--out", metavar="OUT", help="File or folder for the take; by default, under the home folder.")
@with_settings
def demo(settings: Settings, out: str | None) -> None:
    """Continue a built-in phrase."""
    click.echo(f"Continuing {DEMO_PHRASE}", err=True)
    if out is None:
        (settings.make_home() / settings.takes).mkdir(exist_ok=True)
    make(settings, Continue, str(DEMO_PHRASE), {"seconds": 20, "out": out or str(settings.takes)})
