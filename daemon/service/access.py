"""Who may ask for what. Programs on this machine may ask for anything, and by default nobody else can be heard."""

import secrets
from ipaddress import IPv4Address
from pathlib import Path

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Request, Stop
from nexttake.bridge.settings import LOOPBACK, Settings
from nexttake.daemon.service.spool import HOST_PREFIX
from nexttake.daemon.workers.messages import Address

SHORTEST_TOKEN = 16


class Access:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        if settings.host != LOOPBACK and not (
            settings.senders and settings.folders and len(settings.token) >= SHORTEST_TOKEN
        ):
            cure = f"set senders, folders and a token of {SHORTEST_TOKEN} or more characters in config.toml"
            raise NexttakeError(f"Listening on {settings.host} opens the daemon to other machines; {cure}.")

    def is_local(self, sender: Address) -> bool:
        return self._settings.host == LOOPBACK or sender[0] == str(LOOPBACK) or sender[0].startswith(HOST_PREFIX)

    def knows(self, sender: Address) -> bool:
        return self.is_local(sender) or any(IPv4Address(sender[0]) in network for network in self._settings.senders)

    def check(self, request: Request, sender: Address, paths: list[Path]) -> None:
        """`paths` are those that the request would touch or reveal."""
        if self.is_local(sender) or not (paths or isinstance(request, Stop)):
            return
        if not secrets.compare_digest((request.token or "").encode(), self._settings.token.encode()):
            raise NexttakeError("This request needs the daemon's token; add the pair `token TEXT`.", "denied")
        for path in paths:
            if not self._is_allowed(path):
                raise NexttakeError("A path is outside the daemon's allowed folders; choose one inside.", "denied")

    def _is_allowed(self, path: Path) -> bool:
        """By where its links lead, and by where it lies itself, since takes go beside it."""
        try:
            places = path.resolve(), path.parent.resolve() / path.name
        except (OSError, RuntimeError):
            return False
        folders = [folder.resolve() for folder in self._settings.folders]
        return all(any(place.is_relative_to(folder) for folder in folders) for place in places)
