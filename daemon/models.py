"""The weights that are too large, or not ours, to ship: where they come from, and where they are kept."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings

MANIFEST = "nexttake.json"
ZENODO = "https://zenodo.org/records/3370489/files"
UNMIX_FILES = ("vocals-b62c91ce.pth", "drums-9619578f.pth", "bass-8d85a5bd.pth", "other-b52fbbf7.pth")
BACKBONE_PARTS = ("language_model", "projection_model", "text_encoder", "text_encoder_2", "unet", "vae", "vocoder")


class Model(NamedTuple):
    name: str
    setting: str  # names another hub id or a folder
    source: str
    revision: str
    needed: tuple[str, ...]  # each pattern must match a file
    size: str
    licence: str


class File(NamedTuple):
    name: str
    url: str
    size: int | None
    sha256: str  # or its start; empty if the source gives none


AUDIOLDM2 = Model(
    "audioldm2",
    "edit_model",
    "cvssp/audioldm2",
    "c8e7e189d324425c05c4c2f81214041ef4107983",
    (
        *(f"{part}/{file}" for part in BACKBONE_PARTS for file in ("config.json", "*model.safetensors")),
        *("scheduler/*.json", "tokenizer/*", "tokenizer_2/*"),
    ),
    "4.5 GB",
    "CC BY-NC-SA 4.0, non-commercial",
)
DEMUCS = Model(
    "demucs",
    "demucs_model",
    "adefossez/HTDemucs",
    "cbc8a9b1a87023b7fd74e7b3412e6321c0eab003",
    ("*.safetensors",),
    "84 MB",
    "MIT code; its training data is for research only",
)
UNMIX = Model("unmix", "unmix_model", ZENODO, "umxhq", UNMIX_FILES, "140 MB", "MIT code; trained on MUSDB18-HQ")
MODELS = {model.name: model for model in (AUDIOLDM2, DEMUCS, UNMIX)}


def _choice(model: Model, settings: Settings) -> str:
    choice: str = getattr(settings, model.setting) or model.source
    return choice


def folder(model: Model, settings: Settings) -> Path:
    choice = _choice(model, settings)
    if Path(choice).is_absolute():
        return Path(choice)
    label = f"{model.name}-{model.revision[:8]}" if choice == model.source else choice.replace("/", "--")
    return settings.home / "models" / label


def _missing(model: Model, place: Path) -> str | None:
    return next((pattern for pattern in model.needed if not any(place.glob(pattern))), None)


def is_installed(model: Model, settings: Settings) -> bool:
    place = folder(model, settings)
    return not _missing(model, place) and (Path(_choice(model, settings)).is_absolute() or (place / MANIFEST).exists())


def located(model: Model, settings: Settings) -> Path:
    """Its folder. Raises with the cure if it is not all there."""
    place = folder(model, settings)
    if is_installed(model, settings):
        return place
    if Path(_choice(model, settings)).is_absolute():
        cure = f"point NEXTTAKE_{model.setting.upper()} at a complete folder"
        raise NexttakeError(f"{place} lacks {_missing(model, place)}; {cure}.", "failed")
    cure = f"run `nexttake models download {model.name}` ({model.size}; {model.licence})"
    raise NexttakeError(f"The {model.name} weights are not installed; {cure}.", "failed")


def stamp(place: Path) -> str:
    """Changes whenever the weights do."""
    files = sorted(path for path in place.rglob("*") if path.suffix in (".safetensors", ".pth"))
    return repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])


def _listing(model: Model, choice: str) -> Iterator[File]:
    from huggingface_hub import HfApi, hf_hub_url

    if choice == ZENODO:  # torch.hub's convention: a name ends in the start of the file's hash
        yield from (File(name, f"{ZENODO}/{name}", None, Path(name).stem[-8:]) for name in UNMIX_FILES)
        return
    info = HfApi().model_info(choice, revision=model.revision if choice == model.source else None, files_metadata=True)
    for file in info.siblings or []:
        name = file.rfilename
        if any(fnmatch(name, pattern) for pattern in model.needed) and ".." not in name and not Path(name).anchor:
            yield File(
                name, hf_hub_url(choice, name, revision=info.sha), file.size, file.lfs.sha256 if file.lfs else ""
            )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fetch(file: File, path: Path) -> str:
    """Returns the file's hash. The hub's own download starts a file again after an interruption; this goes on."""
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers

    if path.exists() and file.sha256 and (digest := _sha256(path)).startswith(file.sha256):
        return digest
    part = path.with_name(f".{path.name}.part")
    part.parent.mkdir(parents=True, exist_ok=True)
    with part.open("ab") as stream:
        headers = {} if file.url.startswith(ZENODO) else build_hf_headers()
        http_get(
            file.url,
            stream,
            resume_size=stream.tell(),
            expected_size=file.size,
            headers=headers,
            displayed_filename=file.name,
        )
    if not (digest := _sha256(part)).startswith(file.sha256):
        part.unlink()
        raise NexttakeError(f"{file.name} arrived damaged; run the download again.", "failed")
    part.replace(path)
    return digest


def download(model: Model, settings: Settings) -> Path:
    choice, place = _choice(model, settings), folder(model, settings)
    if Path(choice).is_absolute():
        return located(model, settings)
    (settings.make_home() / place).mkdir(parents=True, exist_ok=True)
    with FileLock(place / ".lock"):
        try:
            files = list(_listing(model, choice))
            needed = sum(file.size or 0 for file in files) - sum(
                path.stat().st_size for path in place.rglob("*") if path.is_file()
            )
            if needed > shutil.disk_usage(place).free:
                raise NexttakeError(f"{place} needs {needed / 1e9:.1f} GB more free space; make room.", "failed")
            hashes = {file.name: _fetch(file, place / file.name) for file in files}
        except NexttakeError:
            raise
        except Exception as error:  # the hub's HTTP library has its own family of them
            cause = f"{type(error).__name__}: {error}".strip().splitlines()[0][:200]
            cure = "check the network and the disk, then run this again to go on"
            raise NexttakeError(f"Cannot download {choice} ({cause}); {cure}.", "failed") from None
        if missing := _missing(model, place):
            raise NexttakeError(f"{choice} has no {missing}; choose a model with the layout of {model.source}.")
        (place / MANIFEST).write_text(json.dumps(hashes, indent=1))
    return place


def check(model: Model, settings: Settings) -> None:
    """Raises if a file differs from what was downloaded or, in the user's own folder, is cut short."""
    from safetensors import SafetensorError, safe_open

    place = located(model, settings)
    hashes = json.loads((place / MANIFEST).read_text()) if (place / MANIFEST).exists() else {}
    damaged = [place / name for name in hashes if not (place / name).exists() or _sha256(place / name) != hashes[name]]
    for path in place.rglob("*.safetensors"):
        try:
            safe_open(path, "numpy")
        except SafetensorError:
            damaged.append(path)
    if damaged:
        raise NexttakeError(f"{damaged[0]} is damaged; run `nexttake models download {model.name}`.", "failed")
