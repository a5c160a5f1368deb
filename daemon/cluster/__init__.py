"""The workers as Ray actors. The daemon keeps the journal and every file; nodes need no shared disk."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from nexttake.bridge.errors import NexttakeError
from nexttake.bridge.settings import Settings
from nexttake.daemon.workers.links import Site


@contextmanager
def joined(settings: Settings) -> Iterator[Site]:
    try:
        import ray
    except ImportError:
        raise NexttakeError("A cluster needs Ray; install nexttake with its `cluster` extra.", "failed") from None
    from nexttake.daemon.cluster.site import Cluster

    try:
        ray.init(settings.cluster, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, RuntimeError) as error:
        cause = f"Cannot join the Ray cluster at {settings.cluster} ({str(error).splitlines()[0][:200]})"
        raise NexttakeError(f"{cause}; run `ray start` on this machine first.", "failed") from None
    try:
        yield Cluster(settings)
    finally:
        ray.shutdown()
