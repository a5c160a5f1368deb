"""The REAPER actions, as package data, and their installation."""
