"""Packet -> request -> journal -> worker -> reply. Only the worker processes import an engine."""
