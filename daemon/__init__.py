"""The daemon, its engines and the `nexttake` command."""
