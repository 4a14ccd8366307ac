"""Plumbing with nothing particular to detection. Nothing here imports torch."""
