"""Checks labels against their images, and fixes or drops what would harm training."""

import unicodedata
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets.coordinates import Labelled, in_pixels
from frcnn.datasets.dataset import Sample
from frcnn.datasets.formats.record import COLUMNS, Record
from frcnn.datasets.problems import Fault, Problem
from frcnn.errors import FrcnnError
from frcnn.images.appearance import Appearance
from frcnn.images.decoding import Header, read_header
from frcnn.utils.arrays import Bools, Ints
from frcnn.utils.console import progress
from frcnn.utils.threads import decoding_threads, map_ahead

# Only decoding shows damage in the middle of a file. Up to this size, a whole set takes a second or two.
_DECODE_ALL_IMAGES = 2000
_DECODE_ALL_BYTES = 100e6


class ImageFile(NamedTuple):
    header: Header
    appearance: Appearance


def read_images(paths: list[str], problems: list[Problem]) -> dict[str, ImageFile]:
    """Those that are readable and whole."""
    images: dict[str, ImageFile] = {}

    def leave_out(path: str, error: FrcnnError) -> None:
        images.pop(path, None)
        cause = str(error).removeprefix(f"{path}: ")
        problems.append(Problem(Fault.UNREADABLE_IMAGE, path, f"{cause}; left out"))

    def decoding_error(path: str) -> FrcnnError | None:
        try:
            images[path].appearance.glance()
        except FrcnnError as error:
            return error
        return None

    for path in progress(paths, desc="Images"):
        try:
            images[path] = ImageFile(read_header(path), Appearance(path))
        except FrcnnError as error:
            leave_out(path, error)
    headers = {path: image.header for path, image in images.items()}
    total_bytes = sum(header.bytes for header in headers.values())
    is_small = len(headers) <= _DECODE_ALL_IMAGES and total_bytes <= _DECODE_ALL_BYTES
    doubtful = [path for path, header in headers.items() if is_small or not header.ends_properly]
    threads = decoding_threads(
        max((headers[path].width * headers[path].height for path in doubtful), default=1)
    )
    errors = progress(map_ahead(decoding_error, doubtful, threads), total=len(doubtful), desc="Decoding")
    for path, failure in zip(doubtful, list(errors), strict=True):
        if failure:
            leave_out(path, failure)

    for path, header in headers.items():
        if header.pages > 1:
            problems.append(Problem(Fault.PARTLY_READ, path, f"has {header.pages} pages; the first is used"))
        if header.bands and header.bands > 3:
            problems.append(
                Problem(Fault.PARTLY_READ, path, f"has {header.bands} bands; the first three are used")
            )
    return images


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
            problems.append(Problem(Fault.CLASS_NAMES, sources[names[-1]], message))


def build_samples(
    records: dict[str, Record], files: dict[str, ImageFile], classes: list[str], problems: list[Problem]
) -> list[Sample]:
    """Works on all boxes of a split at once: image by image, a million would take too long."""
    headers = {image: files[image].header for image in records if image in files}
    images = list(headers)
    used = [records[image] for image in images]
    counts = [len(record.names) for record in used]
    starts = np.cumsum([0, *counts])
    owners = np.repeat(np.arange(len(images)), counts)
    rows = np.frombuffer(bytearray().join(record.rows for record in used)).reshape(-1, COLUMNS)
    numbers = {name: number for number, name in enumerate(classes)}
    numbers |= {name: numbers[class_name(name)] for name in {n for record in used for n in record.names}}
    labels = np.array([numbers[name] for record in used for name in record.names], np.int64)

    sizes = np.array([headers[image][:2] * 2 for image in images], float).reshape(-1, 4)
    boxes = in_pixels(
        [Labelled(image, records[image], headers[image]) for image in images], rows, owners, problems
    )
    for record in used:
        if record.skipped:
            shapes = ", ".join(sorted(set(record.skipped)))
            problems.append(
                Problem(
                    Fault.DROPPED,
                    record.source,
                    f"shapes without a box in {record.image} ({shapes}); dropped",
                )
            )

    def report(faulty: Bools | np.bool_, message: str, fault: Fault = Fault.DROPPED) -> None:
        for row in np.flatnonzero(faulty):
            record = used[owners[row]]
            which = f"box {row - starts[owners[row]] + 1} ({classes[labels[row]]}) of {record.image}"
            problems.append(Problem(fault, record.source, f"{which} {message}"))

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
    report(keep & (ordered != boxes).any(1), "has its corners reversed; put in order", Fault.FIXED_BOX)
    report(
        keep & (np.abs(clipped - ordered) > 1.001).any(1),
        "reaches outside the image; clipped",
        Fault.FIXED_BOX,
    )

    box_areas = (clipped[:, 2:] - clipped[:, :2]).prod(1)
    areas = np.where(rows[:, 5] > 0, rows[:, 5], box_areas).astype(np.float32)
    columns: list[NDArray[Any]] = [clipped[keep], labels[keep], rows[keep, 4].astype(np.uint8), areas[keep]]
    edges = np.searchsorted(owners[keep], np.arange(len(images) + 1)).tolist()
    return [
        Sample(
            image,
            headers[image].width,
            headers[image].height,
            *(column[start:end] for column in columns),
            labelling=records[image].labelling,
            appearance=files[image].appearance,
        )
        for image, start, end in zip(images, edges, edges[1:], strict=False)
    ]


def _repeats(owners: Ints, labels: Ints, kinds: NDArray[Any], boxes: NDArray[Any]) -> Bools:
    """Which boxes equal an earlier one of the same image, class and kind."""
    keys = np.column_stack([owners, labels, kinds, boxes.view(np.int32)]).astype(np.int32)
    _, first = np.unique(keys.view(f"V{keys.itemsize * keys.shape[1]}"), return_index=True)
    repeated = np.ones(len(keys), bool)
    repeated[first] = False
    return repeated
