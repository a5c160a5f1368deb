"""python example.py verse.wav: two continuations, with progress."""

import sys
from pathlib import Path

from nexttake.bridge.client import Client, new_id
from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.protocol import Continue, Progress, Take

request = Continue(id=new_id(), path=str(Path(sys.argv[1]).absolute()), seconds=8, takes=2)
try:
    for reply in Client().run(request):
        if isinstance(reply, Progress):
            print(f"{reply.stage} {reply.fraction:.0%}", file=sys.stderr)
        elif isinstance(reply, Take):
            print(reply.path, reply.midi, reply.seed)
except NexttakeError as error:
    sys.exit(f"{error.code}: {error.message}")
