"""Benchmarks, measures and the plain reference. The daemon imports nothing from here."""
