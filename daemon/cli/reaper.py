"""`nexttake install-reaper`."""

from pathlib import Path

import click

from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import with_settings


@click.command()
@click.option("--resource-dir", type=click.Path(path_type=Path), help="REAPER's resource folder, if not the usual one.")
@click.option("--uninstall", is_flag=True, help="Remove the actions.")
@click.option("--reapack-index", metavar="URL", help="Only print a ReaPack index, for the scripts served at URL.")
@with_settings
def install_reaper(settings: Settings, resource_dir: Path | None, uninstall: bool, reapack_index: str | None) -> None:
    """Install or upgrade the REAPER actions."""
    from nexttake.reaper_scripts import install

    resource = (resource_dir or install.default_resource_folder()).absolute()
    if reapack_index:
        click.echo(install.reapack_index(reapack_index))
    elif uninstall:
        install.uninstall(resource)
        click.echo("Removed. To tidy REAPER's action list, search it for nexttake and delete what it finds.")
    else:
        click.echo(f"Installed in {install.install(resource, settings)}")
        click.echo("Start or restart REAPER, then search the action list for nexttake.")
