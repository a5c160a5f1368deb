"""The daemon's process: one for each home folder, listening on a loopback UDP port and on its spool folder."""

import asyncio
import logging
import signal
import socket
from contextlib import closing
from logging.handlers import RotatingFileHandler

from filelock import FileLock, Timeout

from nexttake.bridge import VERSION, osc
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.service import spool
from nexttake.daemon.service.dispatcher import Dispatcher
from nexttake.daemon.service.journal import Address, Journal

LOG_BYTES, RECEIVE_BUFFER = 2**20, 4 * 2**20
log = logging.getLogger(__name__)


class _Receiver(asyncio.DatagramProtocol):
    dispatcher: Dispatcher

    def datagram_received(self, data: bytes, addr: Address) -> None:
        self.dispatcher.receive(data, addr)


def serve(settings: Settings, quiet: bool) -> None:
    """Run until `stop`, Ctrl-C or SIGTERM."""
    try:
        lock = FileLock(settings.make_home() / "daemon.lock").acquire(timeout=1)  # the last one may be on its way out
    except Timeout:
        raise NexttakeError(f"A daemon already runs for {settings.home}; use its port, or stop it.", "busy") from None
    with lock, socket.socket(type=socket.SOCK_DGRAM) as link:
        try:
            link.bind((osc.HOST, settings.port))
        except OSError as error:
            cause = f"Cannot listen on UDP port {settings.port} ({error.strerror})"
            raise NexttakeError(f"{cause}; set NEXTTAKE_PORT to another.", "busy") from None
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
        file = RotatingFileHandler(settings.log, maxBytes=LOG_BYTES, backupCount=3, encoding="utf-8")
        handlers: list[logging.Handler] = [file] if quiet else [file, logging.StreamHandler()]
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=handlers)
        # Windows' default loop stops receiving after a reply to a client that has gone.
        with (
            closing(Journal(settings.journal)) as journal,
            asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner,
        ):
            runner.run(_listen(settings, journal, link))


async def _listen(settings: Settings, journal: Journal, link: socket.socket) -> None:
    loop, receiver = asyncio.get_running_loop(), _Receiver()
    folder = spool.Spool(settings.home / "spool")

    def send(packet: bytes, address: Address) -> None:
        (folder.send if address[0].startswith(spool.HOST_PREFIX) else transport.sendto)(packet, address)

    receiver.dispatcher = dispatcher = Dispatcher(settings, journal, send)
    transport, _ = await loop.create_datagram_endpoint(lambda: receiver, sock=link)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(dispatcher.stopping.set))
    dispatcher.start()
    log.info("nexttake %s listens on %s:%d", VERSION, osc.HOST, settings.port)
    spooling = asyncio.create_task(folder.serve(dispatcher.receive))
    await dispatcher.stopping.wait()
    spooling.cancel()
    await dispatcher.stop()
    log.info("Stopped")
    transport.close()
