"""Writes a dataset, images included, in one of the label formats."""

import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Unpack

from frcnn.config import DataOptions, checked, lists_options
from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Sample
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.formats import WRITERS, yolo
from frcnn.errors import FrcnnError
from frcnn.utils.console import progress
from frcnn.utils.own_output import mark_dataset


@lists_options(DataOptions)
def convert(data: str | Path, *, to: str, out: str | Path, **options: Unpack[DataOptions]) -> Path:
    """Writes a copy of a dataset, with its labels fixed as training would fix them.

    Args:
        data: A dataset, as for `Detector.train`.
        to: The label format, such as `coco`, `yolo` or `voc`.
        out: A new or empty folder, which is returned.

    Example:
        frcnn.convert("my-data", to="coco", out="my-coco")
    """
    folder = Path(out).expanduser()
    require_writable(to, folder)
    unlabelled = checked(DataOptions, options)["unlabelled"]
    write_dataset(load_dataset(data, unlabelled=unlabelled), to, folder)
    return folder


def require_writable(to: str, folder: Path) -> None:
    if to not in WRITERS:
        raise FrcnnError(f"cannot write {to!r} labels, only {', '.join(WRITERS)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FrcnnError(f"{folder}: it is not an empty folder, and nothing is overwritten; choose another")


def write_dataset(dataset: Dataset, to: str, folder: Path) -> None:
    writer = WRITERS[to]
    folder.mkdir(parents=True, exist_ok=True)
    mark_dataset(folder)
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
        key = f"{folder}/{stem}".casefold()
        # An image's label file must not be named like a list of classes.
        if key not in taken and not yolo.is_class_list(f"{stem}.txt"):
            break
        stem = f"{files.stem_of(sample.image).strip()}-{number}"
    taken.add(key)
    copy = folder / (stem + Path(sample.image).suffix)
    shutil.copyfile(sample.image, copy)
    return replace(sample, image=str(copy))
