"""`nexttake install-service`: the daemon at every login, restarted after a crash."""

import plistlib
import sys
from pathlib import Path

import click
import platformdirs

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.launch import SERVE
from nexttake.bridge.settings import Settings
from nexttake.daemon.cli.options import with_settings

LABEL = "org.nexttake.daemon"
UNIT = """[Unit]
Description=nexttake, the daemon that gives a DAW the next take

[Service]
ExecStart=:{command}
Environment={environment}
Restart=on-failure
RestartSec=1
KillMode=mixed

[Install]
WantedBy=default.target
"""


def _quoted(words: list[str]) -> str:
    """As systemd.syntax(7) reads them. The colon before a command turns off its variables."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n"})
    return " ".join(f'"{word.translate(escapes)}"' for word in words)


def systemd_unit(settings: Settings) -> bytes:
    variables = [f"{name}={value}" for name, value in settings.overrides().items()]
    return UNIT.format(command=_quoted(SERVE), environment=_quoted(variables)).encode()


def launchd_agent(settings: Settings) -> bytes:
    return plistlib.dumps(
        {
            "Label": LABEL,
            "ProgramArguments": SERVE,
            "EnvironmentVariables": settings.overrides(),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # or macOS throttles it, and sessions underrun
        }
    )


@click.command()
@click.option("--print", "shown", type=click.Choice(["systemd", "launchd"]), help="Only print this kind of file.")
@with_settings
def install_service(settings: Settings, shown: str | None) -> None:
    """Write a systemd user unit or a launchd agent, which starts the daemon at login."""
    kind = shown or {"linux": "systemd", "darwin": "launchd"}.get(sys.platform)
    if kind == "systemd":
        text, path = systemd_unit(settings), platformdirs.user_config_path("systemd") / "user/nexttake.service"
        cure = "systemctl --user daemon-reload && systemctl --user enable --now nexttake"
    elif kind == "launchd":
        text, path = launchd_agent(settings), Path.home() / f"Library/LaunchAgents/{LABEL}.plist"
        cure = f"launchctl bootstrap gui/$UID ~/Library/LaunchAgents/{LABEL}.plist"
    else:
        raise NexttakeError("This system has neither systemd nor launchd; the first job starts the daemon anyway.")
    if shown:
        click.echo(text, nl=False)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text)
    click.echo(f"Wrote {path}. To start it:\nnexttake stop\n{cure}")
