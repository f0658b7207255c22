"""Wires the edges to the core."""
