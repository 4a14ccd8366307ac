"""Models for other runtimes: one artefact from an image's pixels to its final boxes."""
