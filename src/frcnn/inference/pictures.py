"""Saves predictions as pictures and videos."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from frcnn.inference import video
from frcnn.outputs import output_folder, unused_file
from frcnn.structures import Detections


def save_pictures(predictions: Iterable[Detections], out: Path | None) -> Path | None:
    """Files named like their sources, numbered where a name is taken. Returns the folder, if one is made."""
    folder, sources = None, 0

    def source_of(found: Detections) -> tuple[int, str, bool]:
        nonlocal sources
        sources += not found.frame
        return sources, Path(found.image or "image").stem.replace(":", "-"), found.frame is not None

    for (_, stem, moving), own in groupby(predictions, source_of):
        folder = folder or output_folder(out, "predict")
        if moving:
            video.write_file(unused_file(folder / f"{stem}.mp4"), ((f.draw(), f.time or 0) for f in own))
        else:
            next(own).draw().save(unused_file(folder / f"{stem}.jpg"), quality=92)
    return folder
