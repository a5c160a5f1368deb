"""The daemon's own process: from a packet to a journalled job, to a worker, and back. It imports no torch."""
