"""Moves a finished take onto the file that -o names, which the daemon itself would never overwrite."""

import re
from pathlib import Path

import click

from nexttake.bridge.protocol import Take

RECORD = re.compile(rb'\{"nexttake": [ -~]*\}')


def record(path: Path) -> bytes | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        match = RECORD.search(file.read(2**14))
    return match[0] if match else None


def is_among(path: Path, files: list[Path]) -> bool:
    return path.exists() and any(file.exists() and path.samefile(file) for file in files)


def move_onto(take: Take, out: Path, sources: list[Path]) -> Take:
    """Its MIDI or part follows only onto a free name, or onto that of the very take that is being replaced."""
    made, replaced, moved = Path(take.path), record(out), {"path": str(out)}
    if made == out:
        return take
    made.replace(out)
    for key, companion in (("midi", take.midi), ("part", take.part)):
        if companion and companion != take.path:
            beside = out.with_name(out.stem + Path(companion).name.removeprefix(made.stem))
            if not beside.exists() or (replaced and record(beside) == replaced and not is_among(beside, sources)):
                moved[key] = str(Path(companion).replace(beside))
            else:
                click.echo(f"{beside} was left as it is; the take's own is {companion}", err=True)
    return take.model_copy(update=moved)
