"""Saves predictions as drawn images and videos, as crops, or as labels."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from frcnn.datasets.dataset import Dataset, Kind, Sample
from frcnn.datasets.writing import require_writable, write_dataset
from frcnn.detections import NO_ID, Detections, SourceKey
from frcnn.errors import FrcnnError
from frcnn.inference import video
from frcnn.utils.outputs import new_file, output_folder, unused_file

_LONGEST_NAME = 60


def save_images(predictions: Iterable[Detections], out: Path | None) -> Path | None:
    """Files named like their sources, numbered where a name is taken. Returns the folder, if one is made."""
    folder = None
    for _, results in groupby(predictions, SourceKey()):
        folder = folder or output_folder(out, "predict")
        rest = iter(results)
        first = next(rest)
        own = chain([first], rest)
        if first.time is not None:
            with new_file(folder / f"{_source_stem(first)}.mp4") as path:
                video.write_file(path, ((found.draw(), found.time or 0) for found in own))
            continue
        for found in own:
            with new_file(folder / f"{_stem(found)}.jpg") as path:
                found.draw().save(path, quality=92)
    return folder


def save_crops(predictions: Iterable[Detections], *, out: str | Path) -> Path:
    """Cuts each object out of its image, into a folder for its class.

    Args:
        predictions: From `Detector.predict` or `Detector.stream`.
        out: The folder, which is returned. Nothing in it is overwritten.

    Example:
        frcnn.save_crops(detector.stream("photos"), out="crops")
    """
    folder = output_folder(out, "crops")
    for found in predictions:
        for row, (name, crop) in enumerate(zip(found.names, found.crops(), strict=True)):
            which = row + 1 if found.ids is None or found.ids[row] == NO_ID else f"id{found.ids[row]}"
            place = folder / _as_file_name(name)
            place.mkdir(exist_ok=True)
            with new_file(place / f"{_stem(found)}-{which}.jpg") as path:
                crop.save(path, quality=95)
    return folder


def _as_file_name(text: str) -> str:
    """Without what a path, or Windows, would take for something else."""
    return re.sub(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$', "-", text[:_LONGEST_NAME]) or "-"


def _source_stem(found: Detections) -> str:
    return Path(found.image or "image").stem.replace(":", "-")


def _stem(found: Detections) -> str:
    if found.frame is None:
        return _source_stem(found)
    return _source_stem(found) + (f"-page{found.frame}" if found.time is None else f"-{found.frame:06}")


def save_labels(predictions: Iterable[Detections], *, to: str, out: str | Path) -> Path:
    """Writes predictions, with their images or frames, as a dataset that a labelling tool can open.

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
    with TemporaryDirectory(prefix="frcnn-frames-") as scratch:
        for found in predictions:
            samples.append(as_sample(found if found.frame is None else _in_own_file(found, Path(scratch))))
            classes = found.classes
        if samples:
            write_dataset(Dataset("predictions", to, classes, {"all": samples}), to, folder)
    return folder


def _in_own_file(found: Detections, folder: Path) -> Detections:
    """A video's frame, or a stack's page."""
    path = unused_file(folder / f"{_stem(found)}.jpg")
    found[:0].draw().save(path, quality=95)
    return replace(found, image=str(path))


def as_sample(found: Detections) -> Sample:
    if found.image is None:
        raise FrcnnError("labels can be saved only for files, and not for arrays")
    image = str(Path(found.image).absolute())
    kinds = np.full(len(found), Kind.PLAIN, np.uint8)
    areas = (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1)
    return Sample(
        image, found.width, found.height, found.boxes, found.labels, kinds, areas, scores=found.scores
    )
