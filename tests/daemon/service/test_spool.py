import asyncio

from pythonosc.osc_message import OscMessage
from pythonosc.osc_message_builder import build_msg

from nexttake.daemon.service import spool
from support import eventually


def test_a_job_sent_by_udp_is_known_through_the_spool(daemon, osc, prompt):
    expected = osc.ask("continue", "both ways", prompt, 1)
    folder = daemon.settings.home / "spool"
    (folder / "requests/junk.1.osc").write_bytes(b"\xff" * 100_000)
    (folder / "requests/draft").write_bytes(build_msg("/nexttake/job", ["both ways"]).dgram)
    (folder / "requests/draft").rename(folder / "requests/me.1.osc")
    eventually(lambda: len(list(folder.glob("replies/me.*"))) == 3)
    replies = [OscMessage(path.read_bytes()).params for path in sorted(folder.glob("replies/me.*"))]
    assert replies == [reply[1:] for reply in expected]
    assert not list(folder.glob("requests/*"))


def test_replies_that_nobody_collects_go(tmp_path, monkeypatch):
    folder = spool.Spool(tmp_path)
    folder.send(b"x", ("spool:gone", 0))
    assert len(list(tmp_path.glob("replies/gone.*"))) == 1
    (tmp_path / "requests/half a request").touch()
    monkeypatch.setattr(spool, "KEEP", -1)
    monkeypatch.setattr(spool, "TIDYING", 0)
    asyncio.run(run_briefly(folder))
    assert not list(tmp_path.glob("*/*"))


async def run_briefly(folder):
    await asyncio.wait([asyncio.create_task(folder.serve(print))], timeout=0.1)
