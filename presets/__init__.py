"""Presets: TOML files of request options. The user's own hide shipped ones of the same name."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import PRESET_OPTIONS, Preset
from nexttake.bridge.settings import read_toml

SHIPPED = Path(__file__).parent
LONGEST_DESCRIPTION = 500


def _files(own: Path) -> dict[str, Path]:
    """By name. Names are only looked up, so none can reach outside the two folders."""
    paths = [path for folder in (SHIPPED, own) for path in sorted(folder.glob("[!.]*"))]
    return {path.stem.casefold(): path for path in paths if path.suffix.lower() == ".toml" and path.is_file()}


def _requests(values: dict[str, Any]) -> list[str]:
    """Those that know the most of the preset's options."""
    known = {request: len(values.keys() & kind.model_fields.keys()) for request, kind in PRESET_OPTIONS.items()}
    return [request for request, count in known.items() if count == max(known.values())]


def _read(path: Path, request: str) -> tuple[str, dict[str, Any]]:
    values = read_toml(path)
    if request not in (suited := _requests(values)):
        raise NexttakeError(f"The preset {path.stem} is for {suited[0]}, not {request}; choose another.")
    description = str(values.pop("description", ""))[:LONGEST_DESCRIPTION]
    return description, PRESET_OPTIONS[request].checked(values, f" in {path}").model_dump(exclude_unset=True)


def _find(name: str, own: Path) -> Path:
    files = _files(own)
    if path := files.get(name.casefold().removesuffix(".toml")):
        return path
    raise NexttakeError(f"There is no preset {name!r}; choose from {', '.join(sorted(files))}.")


def request_of(name: str, own: Path) -> str:
    return _requests(read_toml(_find(name, own)))[0]


def options(name: str, request: str, own: Path) -> dict[str, Any]:
    """What the preset sets, for a request of that name."""
    return _read(_find(name, own), request)[1]


def listing(own: Path) -> Iterator[Preset]:
    """A faulty preset is listed too, under the request `invalid`, with the fault as its description."""
    for name, path in sorted(_files(own).items()):
        try:
            for request in _requests(read_toml(path)):
                description, values = _read(path, request)
                yield Preset.model_validate(values | {"preset": name, "request": request, "description": description})
        except NexttakeError as error:
            yield Preset(preset=name, request="invalid", description=error.message)
