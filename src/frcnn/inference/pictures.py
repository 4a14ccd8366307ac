"""Saves predictions as pictures."""

from pathlib import Path

from frcnn.outputs import unused_file
from frcnn.structures import Detections


def save_picture(detections: Detections, folder: Path) -> Path:
    """A JPEG named like the image, with a number added if that name is taken."""
    path = unused_file(folder / f"{Path(detections.image or 'image').stem}.jpg")
    detections.draw().save(path, quality=92)
    return path
