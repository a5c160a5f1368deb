"""What runs inside a worker, and the messages by which the daemon knows it."""
