"""Where the pianos and the user's composers are. A piano is a folder of mono 44.1 kHz files named PITCH_VELOCITY."""

import re
from pathlib import Path

from nexttake.bridge.errors import NexttakeError

SHIPPED = Path(__file__).parent / "pianos"
DEFAULT_PIANO = "salamander"


def folders(own: Path | None) -> dict[str, Path]:
    found = [folder for shelf in (own, SHIPPED) if shelf for folder in shelf.glob("[!.]*") if folder.is_dir()]
    return dict(sorted({folder.name: folder for folder in found}.items()))


def check_piano(name: str | None, own: Path | None) -> None:
    if name is not None and name not in (known := folders(own)):
        raise NexttakeError(f"There is no piano {name!r}; choose from {', '.join(known)}.")


def samples(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*_[0-9]*.*"))


def cached(cache: Path, folder: Path, kind: str) -> Path:
    return cache / f"{folder.name}-{kind}.safetensors"


def is_stored(folder: Path) -> bool:
    """Whether it looks like one of the library's own folders."""
    files = list(folder.glob("[!.]*"))
    return bool(files) and all(re.fullmatch(r"\d+_\d+\.(ogg|flac)", path.name) for path in files)


def composers(own: Path | None) -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(own.glob("*/composer.safetensors"))} if own else {}


def check_composer(name: str | None, own: Path | None) -> None:
    if name is not None and name not in (known := composers(own)):
        cure = f"choose from {', '.join(known)}" if known else "teach one with `nexttake train composer --name`"
        raise NexttakeError(f"There is no composer {name!r}; {cure}.")


def folder_name(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-")[:64]
