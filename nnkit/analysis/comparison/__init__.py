"""Comparing candidates with a reference, layer by layer."""
