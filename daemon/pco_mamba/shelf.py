"""Where the pianos are. Each is a folder of mono files at 44.1 kHz, named PITCH_VELOCITY."""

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
