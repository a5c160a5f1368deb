"""The daemon's UDP port, and who has it if the daemon cannot."""

import socket
from contextlib import suppress

import psutil

from nexttake.bridge.errors import NexttakeError

BUFFER = 4 * 2**20


def _holder(port: int) -> str:
    with suppress(psutil.Error):  # macOS tells only root
        for link in psutil.net_connections("udp"):
            if link.laddr and link.laddr.port == port and link.pid:
                return f"another program has it: {psutil.Process(link.pid).name()}, process {link.pid}"
    return ""


def bound(host: str, port: int) -> socket.socket:
    link = socket.socket(type=socket.SOCK_DGRAM)
    try:
        link.bind((host, port))
    except OSError as error:
        link.close()
        cause = f"Cannot listen on UDP port {port} of {host} ({_holder(port) or error.strerror})"
        raise NexttakeError(f"{cause}; set NEXTTAKE_PORT to another.", "busy") from None
    for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
        link.setsockopt(socket.SOL_SOCKET, option, BUFFER)
    link.setblocking(False)
    return link
