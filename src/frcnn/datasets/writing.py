"""Writes a dataset, images included, in one of the label formats."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Unpack

from frcnn.config import DataOptions, checked, lists_options
from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind, Sample
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.formats import WRITERS, Writer, yolo
from frcnn.errors import FrcnnError
from frcnn.images.decoding import load_image
from frcnn.utils.console import counted, log, progress
from frcnn.utils.own_output import mark_dataset


@lists_options(DataOptions)
def convert(data: str | Path, *, to: str, out: str | Path, **options: Unpack[DataOptions]) -> Path:
    """Writes a copy of a dataset, with its labels fixed as training would fix them.

    Args:
        data: A dataset, as for `Detector.train`.
        to: The label format: `coco`, `yolo`, `voc`, `cvat`, `label-studio` or `labelme`.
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


def write_dataset(dataset: Dataset, to: str, folder: Path, stems: Mapping[str, str] | None = None) -> Dataset:
    """Returns the dataset with the copies' paths. `stems` gives some images other names."""
    writer = WRITERS[to]
    folder.mkdir(parents=True, exist_ok=True)
    mark_dataset(folder)
    taken: set[str] = set()
    splits: dict[str, list[Sample]] = {}
    for split, samples in dataset.splits.items():
        place = folder / writer.image_folder(split)
        place.mkdir(parents=True, exist_ok=True)
        splits[split] = []
        for sample in progress(samples, desc="Copying"):
            stem = _free_stem((stems or {}).get(sample.image) or files.stem_of(sample.image), place, taken)
            splits[split].append(_copy(sample, place, stem, writer))
    written = replace(dataset, splits=splits)
    writer.write(written, folder)

    flagged = sum(int((sample.kinds != Kind.PLAIN).sum()) for sample in dataset.samples())
    if flagged and not writer.has_flags:
        log.warning(
            f"{to} cannot mark {counted(flagged, 'box')}: difficult ones are plain now, and crowds dropped"
        )
    if redrawn := sum(not _is_shown(sample, writer) for sample in dataset.samples()):
        log.warning(f"{counted(redrawn, 'image')} that a browser cannot show became 8-bit PNG files")
    return written


def _free_stem(wanted: str, folder: Path, taken: set[str]) -> str:
    """Labels pair with images by stem, so no two stems in a folder may be alike, even ignoring case."""
    stem = wanted.strip()
    for number in count(2):
        key = f"{folder}/{stem}".casefold()
        # An image's label file must not be named like a list of classes.
        if key not in taken and not yolo.is_class_list(f"{stem}.txt"):
            break
        stem = f"{wanted.strip()}-{number}"
    taken.add(key)
    return stem


def _copy(sample: Sample, folder: Path, stem: str, writer: Writer) -> Sample:
    if _is_shown(sample, writer):
        copy = folder / (stem + files.suffix_of(sample.image))  # Label Studio's importer skips `.JPG`
        shutil.copyfile(sample.image, copy)
    else:
        copy = folder / f"{stem}.png"
        load_image(sample.image).save(copy)
    return replace(sample, image=str(copy))


def _is_shown(sample: Sample, writer: Writer) -> bool:
    if writer.image_suffixes is None:
        return True
    suffix = files.suffix_of(sample.image)
    return suffix in writer.image_suffixes and not (suffix == ".png" and sample.appearance.glance().extremes)
