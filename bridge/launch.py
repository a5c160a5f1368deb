"""Starts the daemon in the background, detached from the client's terminal."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable

from filelock import FileLock, Timeout

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings, private_file

PATIENCE = 60  # seconds
SERVE = [sys.executable, "-P", "-m", "nexttake.daemon", "serve", "--quiet"]


def daemon_lock(settings: Settings) -> FileLock:
    """A daemon holds it for as long as it runs."""
    return FileLock(settings.make_home() / "daemon.lock")


def is_running(settings: Settings) -> bool:
    try:
        with daemon_lock(settings).acquire(timeout=0):
            return False
    except Timeout:
        return True


def launch(settings: Settings, answers: Callable[[], bool]) -> None:
    """Return once a daemon `answers`. Of several clients that get here at once, one starts it."""
    home = settings.make_home()
    with FileLock(home / "launch.lock"):
        if answers():
            return
        output = private_file(home / "console.log")
        with output.open("wb") as file:
            daemon = subprocess.Popen(
                SERVE,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                cwd=home,
                env=os.environ | settings.environment(),
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        threading.Thread(target=daemon.wait, daemon=True).start()  # a long-lived client must not keep a zombie
        deadline = time.monotonic() + PATIENCE
        while True:
            gone = daemon.returncode is not None or time.monotonic() > deadline
            if answers():
                return
            if gone:
                said = output.read_text("utf-8", "replace").strip().rpartition("\n")[2]
                reason = re.sub(r"^nexttake: | \[\w+\]$", "", said)
                raise NexttakeError(reason or f"The daemon did not start; see {settings.log}.", "failed")
            time.sleep(0.01)
