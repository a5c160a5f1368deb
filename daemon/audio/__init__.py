"""Regions in, takes out."""
