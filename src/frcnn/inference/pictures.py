"""Saves predictions as pictures."""

from collections.abc import Iterable
from pathlib import Path

from frcnn.outputs import output_folder, unused_file
from frcnn.structures import Detections


def save_pictures(predictions: Iterable[Detections], out: Path | None) -> Path | None:
    """JPEGs named like the images, numbered where a name is taken. Returns the folder, if any was needed."""
    folder = None
    for detections in predictions:
        folder = folder or output_folder(out, "predict")
        path = unused_file(folder / f"{Path(detections.image or 'image').stem}.jpg")
        detections.draw().save(path, quality=92)
    return folder
