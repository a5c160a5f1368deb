"""Polyphonia: one instrument of a mix changed, on AudioLDM 2. `engine` is the way in."""
