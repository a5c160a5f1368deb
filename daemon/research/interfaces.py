"""One job through each of the daemon's interfaces, as its user would send it."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nexttake import reaper_scripts
from nexttake.bridge import osc
from nexttake.bridge.client import Client
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import REPLIES, Done, Error, FileJob, Fork, Job, SessionJob

# Packs each line of tab-separated words with the REAPER actions' own codec, and puts it in the spool.
COURIER = """
package.preload["nexttake.files"] = function() return {} end
local osc, folder = dofile(os.getenv("CODEC")), os.getenv("REQUESTS")
for line in io.lines() do
  local words = {}
  for word in line:gmatch("[^\\t]+") do words[#words + 1] = word end
  local file = assert(io.open(folder .. "/draft", "wb"))
  file:write(osc.pack(table.remove(words, 1), words)):close()
  os.rename(folder .. "/draft", folder .. "/bench.1.osc")
end
"""


def _is_last(packet: bytes) -> bool:
    reply = osc.parse(next(osc.unpack(packet)), REPLIES)
    if isinstance(reply, Error):
        raise NexttakeError(reply.message, reply.code)
    return isinstance(reply, Done)


def command_line(client: Client, *words: object) -> None:
    program = [sys.executable, "-m", "nexttake.daemon", *map(str, words)]
    subprocess.run(program, env=os.environ | client.settings.environment(), check=True, capture_output=True)


def words_for(job: Job) -> list[str] | None:
    """None if there is no command for it."""
    if isinstance(job, Fork):
        return ["sessions", "fork", job.session, job.new_name]
    if isinstance(job, SessionJob) or not isinstance(job, FileJob):
        return None
    options = job.model_dump(exclude_unset=True, exclude={"id", "path"})
    return [job.name, job.path, *(f"--{key.replace('_', '-')}={value}" for key, value in options.items())]


@contextmanager
def interfaces(client: Client) -> Iterator[dict[str, Callable[[Job], object]]]:
    """The spool is left out where there is no Lua."""

    def by_osc(job: Job) -> None:
        link.sendto(osc.pack(job), (osc.HOST, client.settings.port))
        while not _is_last(link.recv(osc.LARGEST_PACKET)):
            pass

    def by_spool(job: Job) -> None:
        address, values, _ = next(osc.unpack(osc.pack(job, exact=True)))
        print(address.removeprefix("/nexttake/"), *values, sep="\t", file=courier.stdin, flush=True)
        while True:
            for path in sorted((client.settings.spool / "replies").glob("bench.*")):
                packet = path.read_bytes()
                path.unlink()
                if _is_last(packet):
                    return
            time.sleep(0.002)

    with ExitStack() as stack:
        link = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        ways: dict[str, Callable[[Job], object]] = {"OSC": by_osc, "Python": client.takes}
        if lua := shutil.which("lua5.4") or shutil.which("lua"):
            codec = Path(reaper_scripts.__file__).with_name("lib") / "osc.lua"
            places = {"CODEC": str(codec), "REQUESTS": str(client.settings.spool / "requests")}
            courier = subprocess.Popen([lua, "-e", COURIER], stdin=subprocess.PIPE, env=os.environ | places, text=True)
            stack.enter_context(courier)
            ways["spool"] = by_spool
        yield ways | {"command": lambda job: command_line(client, *words_for(job) or [])}
