"""`nexttake doctor`: each thing that the daemon depends on, and the cure for what is wrong."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from nexttake import presets
from nexttake.bridge import VERSION
from nexttake.bridge.client import Client, check_version
from nexttake.bridge.errors import NexttakeError, from_os
from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import with_settings

LEAST_FREE = 10**9  # bytes


class Absent(NexttakeError):
    """Only some uses need it."""


def _device(settings: Settings) -> str:
    import torch

    from nexttake.daemon.workers.devices import chosen

    if shutil.which("nvidia-smi") and settings.device == "auto" and not torch.cuda.is_available():
        raise Absent(
            f"torch {torch.__version__} cannot use the NVIDIA GPU; install a CUDA build that suits its driver."
        )
    return "; ".join(f"{lane} on {', '.join(map(str, chosen(settings.device, lane)))}" for lane in ("edit", "piano"))


def _piano_weights(settings: Settings) -> str:
    from nexttake.daemon.pco_mamba.networks import composer, listener, performer, trained

    kinds: list[Any] = [listener.Listener, composer.Composer, performer.Performer]
    networks = [trained(kind, settings.piano_weights) for kind in kinds]
    return f"{sum(weight.numel() for network in networks for weight in network.parameters()):,} loaded"


def _edit_weights(settings: Settings) -> str:
    from nexttake.daemon import models

    try:
        return ", ".join(str(models.located(model, settings)) for model in (models.AUDIOLDM2, models.DEMUCS))
    except NexttakeError as error:
        raise (NexttakeError if settings.edit_model else Absent)(error.message) from None


def _port(settings: Settings) -> str:
    from nexttake.daemon.service import access, ports

    access.Access(settings)
    if state := Client(settings).status():
        check_version(state, settings.port)
        return f"nexttake {state.version} answers on {settings.port}"
    ports.bound(str(settings.host), settings.port).close()
    return f"{settings.port} is free"


def _folders(settings: Settings) -> str:
    settings.cache.mkdir(parents=True, exist_ok=True)
    for name, folder in {"NEXTTAKE_HOME": settings.make_home(), "NEXTTAKE_CACHE": settings.cache}.items():
        tempfile.TemporaryFile(dir=folder).close()
        if (free := shutil.disk_usage(folder).free) < LEAST_FREE:
            raise NexttakeError(f"{folder} has only {free / 1e6:.0f} MB free; make room, or set {name}.")
    return f"{settings.home} and {settings.cache} can be written"


def _presets(settings: Settings) -> str:
    found = list(presets.listing(settings.presets))
    for preset in found:
        if preset.request == "invalid":
            raise NexttakeError(preset.description)
    return f"{len({preset.preset for preset in found})} are valid"


def _sound_device(settings: Settings) -> str:
    from nexttake.daemon.audio.speaker import open_speaker

    try:
        with open_speaker(None) as speaker:
            return f"it opens at {speaker.rate} Hz"
    except NexttakeError as error:
        raise Absent(error.message) from None


def _reaper(settings: Settings, resource: Path | None) -> str:
    from nexttake.reaper_scripts import install

    target, cure = (resource or install.default_resource_folder()) / "Scripts" / "nexttake", "`nexttake install-reaper`"
    if not (target / "installation.txt").is_file():
        raise Absent(f"They are not in {target}; for REAPER, run {cure}.")
    for name in install.scripts():
        if not (target / name).is_file() or (target / name).read_bytes() != (install.SOURCE / name).read_bytes():
            raise NexttakeError(f"{target / name} is not that of nexttake {VERSION}; run {cure}.")
    if f"home=s{quote(str(settings.home))}\n" not in (target / "installation.txt").read_text():
        raise NexttakeError(f"They use another home folder than {settings.home}; run {cure}.")
    return f"up to date in {target}"


@click.command()
@click.option("--resource-dir", type=click.Path(path_type=Path), help="REAPER's resource folder, if not the usual one.")
@with_settings
def doctor(settings: Settings, resource_dir: Path | None) -> int:
    """Check the device, weights, port, folders, sound device and REAPER scripts. Exits with 1 on a fault."""
    checks: dict[str, Callable[[Settings], str]] = {
        "folders": _folders,
        "port": _port,
        "presets": _presets,
        "device": _device,
        "piano weights": _piano_weights,
        "edit weights": _edit_weights,
        "sound device": _sound_device,
        "REAPER scripts": lambda settings: _reaper(settings, resource_dir),
    }
    verdicts = []
    for name, check in checks.items():
        try:
            verdict, said = "ok", check(settings)
        except NexttakeError as error:
            verdict, said = "absent" if isinstance(error, Absent) else "FAULT", error.message
        except OSError as error:
            verdict, said = "FAULT", from_os(error).message
        verdicts.append(verdict)
        click.echo(f"{verdict:<7} {name}: {said}")
    return int("FAULT" in verdicts)
