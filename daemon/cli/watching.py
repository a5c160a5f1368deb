"""`nexttake watch`: for DAWs that cannot script, a folder in which each bounce gets a take."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from nexttake import presets
from nexttake.bridge.client import Client
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Edit
from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import with_settings
from nexttake.daemon.cli.placing import record

SUFFIXES = {".wav", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".flac", ".ogg", ".mp3", ".mid", ".midi"}
POLL, SETTLED = 0.25, 2.0  # seconds; a bounce is finished when it has not changed for the second

Version = tuple[Path, int, int]  # a file, its size and its time


def _versions(folder: Path) -> Iterator[Version]:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file():
                yield path, (status := path.stat()).st_size, status.st_mtime_ns


def finished_bounces(folder: Path) -> Iterator[Version]:
    """Each version of each file once, for ever. Takes are known by their record, and left out."""
    first_seen: dict[Version, float] = {}
    while True:
        now = time.monotonic()
        first_seen = {version: first_seen.get(version, now) for version in _versions(folder)}
        ripe = next((version for version in sorted(first_seen) if first_seen[version] < now - SETTLED), None)
        if ripe is None:
            time.sleep(POLL)
            continue
        with suppress(FileNotFoundError, PermissionError):  # Windows keeps others out of a file that is being written
            is_take, first_seen[ripe] = record(ripe[0]), float("inf")
            if not is_take:
                yield ripe
            continue
        first_seen[ripe] = now


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--preset", required=True, metavar="NAME", help="Says what to do: an edit, or a continuation.")
@click.option("--seconds", default="30", metavar="N", show_default=True, help="A continuation's length.")
@with_settings
def watch(settings: Settings, folder: Path, preset: str, seconds: str) -> None:
    """Make a take beside each bounce in a folder, until Ctrl-C."""
    request = presets.request_of(preset, settings.presets)
    options = presets.options(preset, request, settings.presets)
    if request == Edit.name and not (options.get("stem") and options.get("target")):
        raise NexttakeError(f"The preset {preset} names no stem and target; choose one that does.")
    kind, values = (Edit, {"stem": "", "target": ""}) if request == Edit.name else (Continue, {"seconds": seconds})
    template = kind.checked(values | {"id": "watch", "path": str(folder), "preset": preset})
    click.echo(f"Watching {folder}", err=True)
    for version in finished_bounces(folder):
        # The journal knows this id ever after, so a restart repeats no work.
        job_id = "watch-" + hashlib.sha256(repr((version, preset, seconds)).encode()).hexdigest()[:16]
        try:
            for take in Client(settings).takes(template.model_copy(update={"id": job_id, "path": str(version[0])})):
                click.echo(take.path)
        except NexttakeError as error:
            click.echo(f"{version[0].name}: {error.message} Bounce it again to retry.", err=True)
