"""The home of the REAPER actions, as package data."""
