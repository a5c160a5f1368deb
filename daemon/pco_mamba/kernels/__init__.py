"""Compiled CPU forms of the networks' layers, for inference."""
