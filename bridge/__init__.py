"""What a client needs to talk to the daemon. Imports no torch and nothing from `nexttake.daemon`."""

VERSION = "0.1.0"
