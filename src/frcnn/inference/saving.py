"""Saves predictions as drawn images and videos, or as labels."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

import numpy as np

from frcnn.datasets.dataset import Dataset, Kind, Sample
from frcnn.datasets.writing import require_writable, write_dataset
from frcnn.detections import Detections
from frcnn.errors import FrcnnError
from frcnn.inference import video
from frcnn.utils.outputs import new_file, output_folder


def save_images(predictions: Iterable[Detections], out: Path | None) -> Path | None:
    """Files named like their sources, numbered where a name is taken. Returns the folder, if one is made."""
    folder = None
    sources = 0

    def source_of(found: Detections) -> tuple[int, str, bool]:
        nonlocal sources
        if found.frame in (None, 0):
            sources += 1
        return sources, Path(found.image or "image").stem.replace(":", "-"), found.time is not None

    for (_, stem, is_video), own in groupby(predictions, source_of):
        folder = folder or output_folder(out, "predict")
        if is_video:
            frames = ((found.draw(), found.time or 0) for found in own)
            with new_file(folder / f"{stem}.mp4") as path:
                video.write_file(path, frames)
            continue
        for found in own:
            page = "" if found.frame is None else f"-page{found.frame}"
            with new_file(folder / f"{stem}{page}.jpg") as path:
                found.draw().save(path, quality=92)
    return folder


def save_labels(predictions: Iterable[Detections], *, to: str, out: str | Path) -> Path:
    """Writes predictions on image files as a dataset that a labelling tool can open.

    Args:
        predictions: From `Detector.predict` or `Detector.stream`.
        to: The label format, as for `convert`.
        out: A new or empty folder, which is returned.

    Example:
        frcnn.save_labels(detector.stream("photos"), to="yolo", out="prelabelled")
    """
    folder = Path(out).expanduser()
    require_writable(to, folder)
    samples = []
    for found in predictions:
        samples.append(as_sample(found))
        classes = found.classes
    if samples:
        write_dataset(Dataset("predictions", to, classes, {"all": samples}), to, folder)
    return folder


def as_sample(found: Detections) -> Sample:
    if found.image is None or found.frame is not None:
        raise FrcnnError(
            "labels can be saved only for image files, and not for arrays, videos or TIFF stacks"
        )
    image = str(Path(found.image).absolute())
    kinds = np.full(len(found), Kind.PLAIN, np.uint8)
    areas = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1)
    return Sample(
        image, found.width, found.height, found.boxes, found.labels, kinds, areas, scores=found.scores
    )
