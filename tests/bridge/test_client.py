import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil
import pytest

from nexttake.bridge.client import Client, new_id
from nexttake.bridge.protocol import Continue
from nexttake.daemon.research.rig import reserved_port
from support import frozen, submit


@pytest.mark.parametrize("lost", [b"/nexttake/continue", b"/nexttake/accepted", b"/nexttake/take", b"/nexttake/done"])
@pytest.mark.parametrize("options", [{"takes": 1}, {"preset": "audition"}])
def test_a_lost_datagram_loses_nothing(daemon, prompt, lost, options):
    """A relay drops the last datagram of one kind that a job would send."""
    count, target = 4 if "preset" in options else 1, ("127.0.0.1", daemon.settings.port)
    seen = []

    def relay():
        with suppress(OSError):
            while True:
                data, sender = link.recvfrom(65535)
                if sender != target:
                    client = sender
                seen.append(data.startswith(lost))
                if not (seen[-1] and sum(seen) == (count if lost.endswith(b"take") else 1)):
                    link.sendto(data, client if sender == target else target)

    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.bind(("127.0.0.1", 0))
        link.settimeout(60)
        threading.Thread(target=relay, daemon=True).start()
        client = Client(daemon.settings.model_copy(update={"port": link.getsockname()[1]}))
        takes = client.takes(Continue(id=new_id(), path=str(prompt), seconds=0.5, **options))
    assert any(seen)
    assert [take.index for take in takes] == list(range(count))
    assert len(list(prompt.parent.glob("prompt-take*.wav"))) == count


def test_a_daemon_that_stands_still_is_waited_for(daemon):
    process = psutil.Process(daemon.status().pid)
    with ThreadPoolExecutor() as pool, frozen(process):
        asking = pool.submit(daemon.status)
        assert not wait([asking], 3).done
    assert asking.result().pid == process.pid


def test_a_client_that_is_lent_the_daemons_port_lets_go_of_it(fresh, monkeypatch):
    """It would talk to itself, and keep the daemon that it has just started from listening."""
    sent = []

    class Unlucky(socket.socket):
        def connect(self, address):
            self.bind(address)
            super().connect(address)

        def send(self, packet):
            sent.append(packet)
            return super().send(packet)

    monkeypatch.setattr(socket, "socket", Unlucky)
    assert (fresh.status(), sent) == (None, [])


def test_a_client_that_is_lent_a_former_clients_port_gets_only_its_own_takes(daemon, prompt, monkeypatch):
    class Heir(socket.socket):
        def connect(self, address):
            self.bind(("127.0.0.1", port))
            super().connect(address)

    with reserved_port() as port:
        monkeypatch.setattr(socket, "socket", Heir)
        submit(daemon, Continue(id=new_id(), path=str(prompt), seconds=20))
        (take,) = daemon.takes(job := Continue(id=new_id(), path=str(prompt), seconds=1))
    assert take.id == job.id
