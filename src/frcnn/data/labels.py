"""Recognises the label format among a dataset's files, and reads the labels."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from frcnn.console import progress
from frcnn.data import files
from frcnn.data.dataset import Problem
from frcnn.data.formats import coco, cvat, labelme, tensorflow_csv, voc, yolo
from frcnn.data.formats.record import LabelFile, Record
from frcnn.data.layout import Layout
from frcnn.errors import FrcnnError

# By file suffix: formats with one file an image, and formats with one file for many.
_PER_IMAGE = {".xml": "voc", ".txt": "yolo", ".json": "labelme"}
_PER_SET: dict[str, tuple[str, Callable[[str], LabelFile | None]]] = {
    ".json": ("coco", coco.read),
    ".xml": ("cvat", cvat.read),
    ".csv": ("csv", tensorflow_csv.read),
}


@dataclass
class Labels:
    format: str
    classes: list[str] = field(default_factory=list)  # those declared, in order; records may name more
    records: list[tuple[str, Record]] = field(default_factory=list)  # each with its image's path
    lists_every_image: bool = False  # an image that goes unmentioned is then no part of the set
    refused: set[str] = field(default_factory=set)  # images whose label file has an error


@dataclass
class _Candidate:
    """The files of one format."""

    format: str
    per_image: list[str] = field(default_factory=list)
    per_set: list[LabelFile] = field(default_factory=list)

    @property
    def first(self) -> str:
        return self.per_image[0] if self.per_image else self.per_set[0].path


def read_labels(layout: Layout, problems: list[Problem]) -> Labels:
    candidates, unreadable = _find_candidates(layout)
    if not candidates:
        if unreadable:
            raise next(iter(unreadable.values()))
        raise FrcnnError(
            f"{layout.root}: no labels were found: expected a .txt, .xml or .json named like each image, "
            "or a COCO .json, a CVAT .xml or a .csv file"
        )

    def preference(candidate: _Candidate) -> tuple[bool, int, int]:
        named = [record.image for file in candidate.per_set for record in file.records]
        covered = sum(map(layout.index.has_stem_of, candidate.per_image)) + len(set(named))
        announced = layout.config is not None and candidate.format == "yolo"
        return announced, min(covered, len(layout.images)), -candidate.first.count(os.sep)

    chosen, *passed_over = sorted(candidates, key=preference, reverse=True) if candidates[1:] else candidates
    for other in passed_over:
        problems.append(
            Problem(other.first, f"{other.format} labels are here too; {chosen.format} comes first")
        )
    if chosen.per_image:
        labels = Labels(chosen.format)
        # labelImg can change format between images, and those images are not background.
        for candidate in (chosen, *passed_over):
            _read_per_image(candidate, layout, labels, problems)
        return labels
    for path, error in unreadable.items():
        if files.suffix_of(path) == files.suffix_of(chosen.first):
            problems.append(Problem.from_error(path, error))
    return _pair_per_set(chosen, layout, problems)


def _find_candidates(layout: Layout) -> tuple[list[_Candidate], dict[str, FrcnnError]]:
    groups = defaultdict(list)
    for path in layout.others:
        if not yolo.is_class_list(path):
            groups[files.suffix_of(path), files.folder_of(path)].append(path)
    # Of formats that cover the images equally, the earlier here is taken: it can say more.
    candidates = {name: _Candidate(name) for name in ("coco", "voc", "cvat", "labelme", "yolo", "csv")}
    unreadable = {}
    for (suffix, _), paths in groups.items():
        if suffix in _PER_IMAGE and any(map(layout.index.has_stem_of, paths)):
            candidates[_PER_IMAGE[suffix]].per_image += paths
        elif suffix in _PER_SET:
            name, read = _PER_SET[suffix]
            for path in paths:
                try:
                    candidates[name].per_set += filter(None, [read(path)])
                except FrcnnError as error:
                    unreadable[path] = error
    return [c for c in candidates.values() if c.per_image or c.per_set], unreadable


def _read_per_image(candidate: _Candidate, layout: Layout, labels: Labels, problems: list[Problem]) -> None:
    """Adds to `labels` the images that it does not have yet."""
    readers = {"voc": voc.read, "labelme": labelme.read, "yolo": _yolo_reader(layout, labels, problems)}
    paired = _pair_by_stem(candidate.per_image, layout, problems if candidate.format == labels.format else [])
    for image in labels.refused.union(image for image, _ in labels.records):
        paired.pop(image, None)
    for image, path in progress(paired.items(), desc="Labels"):
        try:
            record = readers[candidate.format](path) if os.path.getsize(path) else Record(path, image)
            labels.records.append((image, record))
        except FrcnnError as error:
            labels.refused.add(image)
            problems.append(Problem.from_error(path, error))


def _pair_by_stem(paths: list[str], layout: Layout, problems: list[Problem]) -> dict[str, str]:
    """Each image's label file."""
    paired: dict[str, str] = {}
    for path in paths:
        stem = files.stem_of(path)
        is_note = stem.lower() in files.SPLIT_WORDS or stem.lower().startswith(("readme", "license"))
        if is_note and not layout.index.has_stem_of(path):
            continue
        image = layout.index.resolve(stem, path, problems)
        if image and (rival := paired.setdefault(image, path)) != path:
            if layout.index.mirrors(path, image) and not layout.index.mirrors(rival, image):
                paired[image], path = path, rival
            problems.append(Problem(path, f"{image} takes its labels from {paired[image]}; left out"))
    return paired


def _yolo_reader(layout: Layout, labels: Labels, problems: list[Problem]) -> Callable[[str], Record]:
    config = layout.config
    class_lists = list(filter(yolo.is_class_list, layout.others))

    @cache
    def classes_for(folder: str) -> list[str] | None:
        classes = config.classes if config else None
        unnamed = classes is None or classes == [str(number) for number in range(len(classes))]
        if unnamed and class_lists:  # labelImg leaves one in each folder, and they may differ
            nearest = max(class_lists, key=lambda path: (files.shared_depth(path, folder), -len(path)))
            classes = yolo.read_class_list(nearest)
        if classes is None:
            problems.append(
                Problem(folder, "no data.yaml or classes.txt names the classes; numbers are used")
            )
        labels.classes += classes or []
        return classes

    keypoints = config is not None and config.keypoints
    return lambda path: yolo.read(path, classes_for(files.folder_of(path)), keypoints)


def _pair_per_set(chosen: _Candidate, layout: Layout, problems: list[Problem]) -> Labels:
    labels = Labels(chosen.format, lists_every_image=chosen.format != "csv")
    used = [file for file in chosen.per_set if not file.secondary] or chosen.per_set
    # The training file comes first, so that it sets the order of the classes.
    for file in sorted(
        used, key=lambda file: files.named_split(file.path.removeprefix(layout.root)) != "train"
    ):
        labels.classes += file.classes
        split = files.named_split(file.path.removeprefix(layout.root))
        problems += [Problem(file.path, f"{fault}; dropped") for fault in file.dropped]
        misses: list[Problem] = []
        for record in file.records:
            record.split = record.split or split
            if image := layout.index.resolve(record.image, file.path, misses):
                labels.records.append((image, record))
        if len(misses) == len(file.records) > 1:
            misses = [Problem(file.path, f"none of its images is under {layout.root}: {misses[0].message}")]
        problems += misses
    return labels
