"""Decoding, resizing, tile geometry and drawing. Nothing here imports torch."""
