"""Ctrl-C without its exception, which could land anywhere: inside a lock, or between the moves of a take's files."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

LEAVING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def instead_of_leaving(action: Callable[[], None]) -> Iterator[None]:
    """Calls it on Ctrl-C, on `kill`, and when the terminal is closed."""
    with ExitStack() as stack:
        for number in LEAVING:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: action()))
        yield
