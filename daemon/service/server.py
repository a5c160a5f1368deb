"""The daemon's process: one for each home folder, listening on UDP and on its spool folder."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from logging.handlers import RotatingFileHandler

from filelock import Timeout

from nexttake.bridge import VERSION, osc
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.launch import daemon_lock
from nexttake.bridge.protocol import Reply
from nexttake.bridge.settings import LOOPBACK, Settings, private_file
from nexttake.daemon.service import ports, spool
from nexttake.daemon.service.access import Access
from nexttake.daemon.service.dispatcher import Dispatcher
from nexttake.daemon.service.journal import Journal
from nexttake.daemon.service.reception import Reception
from nexttake.daemon.workers.links import Site
from nexttake.daemon.workers.messages import Address
from nexttake.daemon.workers.worker import live_lock

LOG_BYTES, OLD_LOGS = 2**20, 3
READ_AT_ONCE = 64  # datagrams
log = logging.getLogger(__name__)


class _Log(RotatingFileHandler):
    def __init__(self, settings: Settings) -> None:
        self.path = private_file(settings.log)
        super().__init__(self.path, maxBytes=LOG_BYTES, backupCount=OLD_LOGS, encoding="utf-8")

    def doRollover(self) -> None:
        super().doRollover()
        private_file(self.path)


def serve(settings: Settings, quiet: bool) -> None:
    """Run until `stop`, Ctrl-C or SIGTERM."""
    access = Access(settings)
    try:
        lock = daemon_lock(settings).acquire(timeout=1)  # the last one may be on its way out
    except Timeout:
        raise NexttakeError(f"A daemon already runs for {settings.home}; use its port, or stop it.", "busy") from None
    with lock, ExitStack() as stack:
        hosts = [settings.host] if settings.host.is_unspecified else dict.fromkeys([LOOPBACK, settings.host])
        links = [stack.enter_context(ports.bound(str(host), settings.port)) for host in hosts]
        handlers: list[logging.Handler] = [_Log(settings), *[logging.StreamHandler()] * (not quiet)]
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", handlers=handlers)
        logging.raiseExceptions = False  # as when the disk is full
        with suppress(Timeout), live_lock(settings):
            pass
        journal = stack.enter_context(closing(Journal(settings.journal, settings.keep_jobs)))
        if settings.cluster:
            from nexttake.daemon.cluster import joined

            site: Site = stack.enter_context(joined(settings))
        else:
            site = Site(settings)
        # Windows' default loop cannot watch a socket.
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(_listen(settings, journal, site, access, links))


def _read(link: socket.socket, receive: Callable[[bytes, Address], None]) -> None:
    for _ in range(READ_AT_ONCE):
        try:
            packet, sender = link.recvfrom(osc.LARGEST_PACKET)
        except OSError:  # there are no more, or Windows tells of a client that has gone
            return
        receive(packet, sender)


async def _listen(settings: Settings, journal: Journal, site: Site, access: Access, links: list[socket.socket]) -> None:
    loop, folder = asyncio.get_running_loop(), spool.Spool(settings.spool)

    def send(reply: Reply, receiver: Address) -> None:
        with suppress(OSError):  # like a lost datagram
            if receiver[0].startswith(spool.HOST_PREFIX):
                folder.send(osc.pack(reply), receiver)
            elif access.knows(receiver):
                links[0 if access.is_local(receiver) else -1].sendto(osc.pack(reply), receiver)

    dispatcher = Dispatcher(settings, journal, site, access, send)
    reception = Reception(access, dispatcher.handle, send)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(dispatcher.stopping.set))
    dispatcher.start()
    for link in links:
        loop.add_reader(link, _read, link, reception.receive)
    log.info("nexttake %s listens on %s:%d", VERSION, settings.host, settings.port)
    spooling = asyncio.create_task(folder.serve(reception.receive))
    await dispatcher.run()
    spooling.cancel()
    log.info("Stopped")
