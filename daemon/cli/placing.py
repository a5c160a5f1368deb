"""Moves a finished take onto the file that -o names, which the daemon itself would never overwrite."""

import re
from pathlib import Path

import click

from nexttake.bridge.protocol import Take

RECORD = re.compile(rb'\{"nexttake": [ -~]*\}')


def _record(path: Path) -> bytes | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        match = RECORD.search(file.read(2**14))
    return match[0] if match else None


def move_onto(take: Take, out: Path, source: Path) -> Take:
    """Its MIDI follows only onto a free name, or onto the MIDI of the very take that is being replaced."""
    if Path(take.path) == out:
        return take
    replaced, beside = _record(out), out.with_suffix(".mid")
    Path(take.path).replace(out)
    if take.midi and take.midi != take.path:
        if not beside.exists() or (replaced and _record(beside) == replaced and not beside.samefile(source)):
            Path(take.midi).replace(beside)
        else:
            click.echo(f"{beside} was left as it is; the take's notes are in {take.midi}", err=True)
    return take.model_copy(update={"path": str(out)})
