"""`nexttake models`. Downloads run in this process, so the daemon's jobs never wait for one."""

import os

import click

from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import with_settings


@click.command("models")
@click.argument("action", default="list", type=click.Choice(["list", "download", "check"]))
@click.argument("names", nargs=-1, metavar="[NAME]...", type=click.Choice(["audioldm2", "demucs", "unmix"]))
@with_settings
def manage_models(settings: Settings, action: str, names: tuple[str, ...]) -> None:
    """List, download or check the weights that edits need.

    Without names, download and check take audioldm2 and demucs. An interrupted download goes on where it stopped.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from nexttake.daemon import models

    for name in names or (models.MODELS if action == "list" else ("audioldm2", "demucs")):
        model = models.MODELS[name]
        if action == "download":
            click.echo(f"{name}: {model.size}; {model.licence}", err=True)
            click.echo(models.download(model, settings))
        elif action == "check":
            models.check(model, settings)
            click.echo(f"{name}: intact")
        else:
            state = models.folder(model, settings) if models.is_installed(model, settings) else "not installed"
            click.echo(f"{name:<10} {model.size:>7}  {model.licence:<50} {state}")
