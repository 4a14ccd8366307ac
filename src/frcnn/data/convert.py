"""Writes a dataset, images included, as COCO, YOLO or VOC."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from frcnn.console import progress
from frcnn.data import files
from frcnn.data.dataset import Dataset, Sample
from frcnn.data.discovery import load_dataset
from frcnn.data.formats import coco, voc, yolo
from frcnn.errors import FrcnnError
from frcnn.structures import Detections

# Each module has `image_folder(split)` and `write(dataset, folder)`.
WRITERS = {"coco": coco, "yolo": yolo, "voc": voc}


def convert(data: str | Path, *, to: str, out: str | Path) -> Path:
    """Writes what training would use of `data` into the new or empty folder `out`, and returns that."""
    folder = Path(out).expanduser()
    _check_request(to, folder)
    write_dataset(load_dataset(data), to, folder)
    return folder


def save_labels(predictions: Iterable[Detections], *, to: str, out: str | Path) -> Path:
    """Writes predictions on image files as a dataset that a labelling tool can open."""
    folder = Path(out).expanduser()
    _check_request(to, folder)
    samples, classes = [], []
    for found in predictions:
        if found.image is None or found.frame is not None:
            raise FrcnnError("labels can be saved only for images that came from files")
        plain, areas = np.zeros(len(found), np.uint8), (found.boxes[:, 2:] - found.boxes[:, :2]).prod(1)
        image = str(Path(found.image).absolute())
        samples.append(Sample(image, found.width, found.height, found.boxes, found.labels, plain, areas))
        classes = found.classes
    if samples:
        write_dataset(Dataset("predictions", to, classes, {"all": samples}), to, folder)
    return folder


def _check_request(to: str, folder: Path) -> None:
    if to not in WRITERS:
        raise FrcnnError(f"cannot write {to!r} labels, only {', '.join(WRITERS)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FrcnnError(f"{folder}: it is not an empty folder, and nothing is overwritten; choose another")


def write_dataset(dataset: Dataset, to: str, folder: Path) -> None:
    writer = WRITERS[to]
    taken: set[str] = set()
    splits = {}
    for split, samples in dataset.splits.items():
        place = folder / writer.image_folder(split)
        place.mkdir(parents=True, exist_ok=True)
        splits[split] = [_copy(sample, place, taken) for sample in progress(samples, desc="Copying")]
    writer.write(replace(dataset, splits=splits), folder)


def _copy(sample: Sample, folder: Path, taken: set[str]) -> Sample:
    """Labels pair with images by stem, so no two stems in a folder may be alike, even ignoring case."""
    stem = files.stem_of(sample.image).strip()
    for number in count(2):
        # An image's label file must not be named like a list of classes.
        if (key := f"{folder}/{stem}".casefold()) not in taken and not yolo.is_class_list(f"{stem}.txt"):
            break
        stem = f"{files.stem_of(sample.image).strip()}-{number}"
    taken.add(key)
    copy = folder / (stem + Path(sample.image).suffix)
    shutil.copyfile(sample.image, copy)
    return replace(sample, image=str(copy))
