"""Checks labels against their images, and fixes or drops what would harm training."""

import unicodedata
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets.dataset import Problem, Sample
from frcnn.datasets.formats.record import COLUMNS, Record
from frcnn.errors import FrcnnError
from frcnn.images.decoding import Header, load_fitted, read_header
from frcnn.utils.arrays import Bools, Ints
from frcnn.utils.console import progress

# Only decoding shows damage in the middle of a file. Up to this size, a whole set takes a second or two.
_DECODE_ALL_IMAGES = 2000
_DECODE_ALL_BYTES = 100e6


def read_headers(images: list[str], problems: list[Problem]) -> dict[str, Header]:
    """The headers of the images that are readable and whole."""
    headers = {}
    for image in progress(images, desc="Images"):
        try:
            headers[image] = read_header(image)
        except FrcnnError as error:
            problems.append(Problem.from_error(image, error, "left out"))

    def fault(image: str) -> FrcnnError | None:
        try:
            load_fitted(image, 1)
        except FrcnnError as error:
            return error
        return None

    small = len(headers) <= _DECODE_ALL_IMAGES and sum(h.bytes for h in headers.values()) <= _DECODE_ALL_BYTES
    doubtful = [image for image, header in headers.items() if small or not header.ends_properly]
    with ThreadPoolExecutor(4) as pool:
        faults = progress(pool.map(fault, doubtful), total=len(doubtful), desc="Decoding")
        for found, image in zip(faults, doubtful, strict=True):
            if found:
                del headers[image]
                problems.append(Problem.from_error(image, found, "left out"))
    return headers


def class_name(written: str) -> str:
    return unicodedata.normalize("NFC", written.strip())


def collect_classes(declared: list[str], records: list[Record], problems: list[Problem]) -> list[str]:
    """The declared classes in their order, then any others that the records name, sorted."""
    sources = {name: record.source for record in records for name in record.names}
    others = sorted(sources, key=_numbers_first)
    report_similar_names(sources, problems)
    return list(dict.fromkeys(map(class_name, declared + others)))


def _numbers_first(name: str) -> tuple[int, int, str]:
    return (0, len(name), name) if name.isdecimal() else (1, 0, name.strip())


def report_similar_names(sources: dict[str, str], problems: list[Problem]) -> None:
    """`sources` maps each name, as written, to a file that uses it."""
    alike = defaultdict(list)
    for name in sources:
        alike["".join(class_name(name).casefold().split())].append(name)
    for names in alike.values():
        if len(names) > 1:
            done = "merged" if len(set(map(class_name, names))) == 1 else "kept as separate classes"
            message = f"the names {', '.join(map(repr, names))} differ only by case or spaces; {done}"
            problems.append(Problem(sources[names[-1]], message))


def build_samples(
    records: dict[str, Record], headers: dict[str, Header], classes: list[str], problems: list[Problem]
) -> list[Sample]:
    """Works on all boxes of a split at once: image by image, a million would take too long."""
    images = [image for image in records if image in headers]
    used = [records[image] for image in images]
    counts = [len(record.names) for record in used]
    starts = np.cumsum([0, *counts])
    owners = np.repeat(np.arange(len(images)), counts)
    rows = np.frombuffer(bytearray().join(record.rows for record in used)).reshape(-1, COLUMNS)
    numbers = {name: number for number, name in enumerate(classes)}
    numbers |= {name: numbers[class_name(name)] for name in {n for record in used for n in record.names}}
    labels = np.array([numbers[name] for record in used for name in record.names], np.int64)

    sizes = np.array([headers[image][:2] * 2 for image in images], float).reshape(-1, 4)
    relative = np.array([record.relative for record in used], bool)
    boxes = rows[:, :4] * np.where(relative[:, None], sizes, 1)[owners]
    for image, record, start, end in zip(images, used, starts, starts[1:], strict=False):
        _reconcile_size(record, image, headers[image], boxes[start:end], problems)
        if record.skipped:
            shapes = ", ".join(sorted(set(record.skipped)))
            problems.append(
                Problem(record.source, f"shapes without a box in {record.image} ({shapes}); dropped")
            )

    def report(faulty: Bools | np.bool_, message: str) -> None:
        for row in np.flatnonzero(faulty):
            record = used[owners[row]]
            which = f"box {row - starts[owners[row]] + 1} ({classes[labels[row]]}) of {record.image}"
            problems.append(Problem(record.source, f"{which} {message}"))

    finite = np.isfinite(boxes).all(1)
    boxes[~finite] = 0
    ordered = np.hstack([np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])])
    clipped = ordered.clip(0, sizes[owners]).astype(np.float32)
    solid = (ordered[:, 2:] > ordered[:, :2]).all(1)
    inside = (clipped[:, 2:] > clipped[:, :2]).all(1)
    repeated = inside & _repeats(owners, labels, rows[:, 4], clipped)
    keep = inside & ~repeated
    report(~finite, "has a coordinate that is not a number; dropped")
    report(finite & ~solid, "has no area; dropped")
    report(solid & ~inside, "lies outside the image; dropped")
    report(repeated, "is there twice; one is dropped")
    report(keep & (ordered != boxes).any(1), "has its corners reversed; put in order")
    report(keep & (np.abs(clipped - ordered) > 1.001).any(1), "reaches outside the image; clipped")

    box_areas = (clipped[:, 2:] - clipped[:, :2]).prod(1)
    areas = np.where(rows[:, 5] > 0, rows[:, 5], box_areas).astype(np.float32)
    columns: list[NDArray[Any]] = [clipped[keep], labels[keep], rows[keep, 4].astype(np.uint8), areas[keep]]
    edges = np.searchsorted(owners[keep], np.arange(len(images) + 1)).tolist()
    return [
        Sample(image, headers[image].width, headers[image].height, *(column[start:end] for column in columns))
        for image, start, end in zip(images, edges, edges[1:], strict=False)
    ]


def _reconcile_size(
    record: Record, image: str, header: Header, boxes: NDArray[Any], problems: list[Problem]
) -> None:
    """Turns `boxes` in place if the stated size shows that they were drawn on the stored pixels."""
    if record.size is None or record.size == (header.width, header.height):
        return
    if header.orientation >= 5 and record.size == (header.height, header.width):
        boxes[:] = boxes[:, [1, 0, 3, 2]]
        if header.orientation in (6, 7):
            boxes[:, [0, 2]] = header.width - boxes[:, [2, 0]]
        if header.orientation in (7, 8):
            boxes[:, [1, 3]] = header.height - boxes[:, [3, 1]]
        message = f"the boxes refer to {image} before its EXIF rotation; turned with it"
    else:
        stated = "{:g}x{:g}".format(*record.size)
        message = f"says {stated}, but {image} is {header.width}x{header.height}; the image's size is used"
    problems.append(Problem(record.source, message))


def _repeats(owners: Ints, labels: Ints, kinds: NDArray[Any], boxes: NDArray[Any]) -> Bools:
    """Which boxes equal an earlier one of the same image, class and kind."""
    keys = np.column_stack([owners, labels, kinds, boxes.view(np.int32)]).astype(np.int32)
    _, first = np.unique(keys.view(f"V{keys.itemsize * keys.shape[1]}"), return_index=True)
    repeated = np.ones(len(keys), bool)
    repeated[first] = False
    return repeated
