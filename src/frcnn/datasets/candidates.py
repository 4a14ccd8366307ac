"""Sorts a dataset's files by the label format that they seem to be in."""

import os
from collections import defaultdict
from dataclasses import dataclass, field

from frcnn.datasets import files
from frcnn.datasets.formats import FORMATS, LabelFormat, foreign, yolo
from frcnn.datasets.formats.parsing import head
from frcnn.datasets.formats.record import LabelFile
from frcnn.datasets.layout import Layout
from frcnn.errors import FrcnnError

_FILES_NAMED = 3


class NoLabels(FrcnnError):
    """Images alone. They serve to be labelled, or beside an export that has no images."""

    def __init__(self, message: str, images: list[str]) -> None:
        super().__init__(message)
        self.images = images


@dataclass
class Candidate:
    """The files of one format."""

    format: LabelFormat
    per_image: list[str] = field(default_factory=list)
    per_set: list[LabelFile] = field(default_factory=list)

    @property
    def first(self) -> str:
        return self.per_image[0] if self.per_image else self.per_set[0].path


def find_candidates(layout: Layout) -> tuple[list[Candidate], dict[str, FrcnnError]]:
    """The formats that are there, best first, and the files that a reader refused."""
    groups = defaultdict(list)
    for path in layout.others:
        if not yolo.is_class_list(path):
            groups[files.suffix_of(path), files.folder_of(path)].append(path)
    candidates = [Candidate(own) for own in FORMATS]
    unreadable: dict[str, FrcnnError] = {}
    for (suffix, _), paths in groups.items():
        fitting = [candidate for candidate in candidates if suffix in candidate.format.suffixes]
        per_image = [candidate for candidate in fitting if candidate.format.image_reader]
        paired = set(filter(layout.index.has_stem_of, paths)) if per_image else set()
        for path in paths:
            try:
                if (path in paired or not _offer(path, fitting)) and paired:
                    _by_start(path, per_image).per_image.append(path)
            except FrcnnError as error:
                unreadable[path] = error
    found = [candidate for candidate in candidates if candidate.per_image or candidate.per_set]
    if not found:
        raise next(iter(unreadable.values()), None) or _no_labels(layout)
    if len(found) > 1:
        found.sort(key=lambda candidate: _preference(candidate, layout), reverse=True)
    return found, unreadable


def _offer(path: str, candidates: list[Candidate]) -> bool:
    """Gives a file of many images' labels to the first format that recognises it."""
    for candidate in candidates:
        if candidate.format.read_set and (file := candidate.format.read_set(path)):
            candidate.per_set.append(file)
            return True
    return False


def _by_start(path: str, candidates: list[Candidate]) -> Candidate:
    start = head(path, 64).lstrip() if len(candidates) > 1 else ""
    return next(own for own in candidates if start.startswith(own.format.starts_with))


def _preference(candidate: Candidate, layout: Layout) -> tuple[bool, bool, bool, int, int]:
    """An empty export covers nothing."""
    named = {record.image for file in candidate.per_set for record in file.records}
    paired = list(filter(layout.index.has_stem_of, candidate.per_image))
    has_boxes = any(map(os.path.getsize, paired)) or any(file.has_boxes for file in candidate.per_set)
    is_primary = bool(paired) or not all(file.secondary for file in candidate.per_set)
    announced = layout.config is not None and candidate.format.name == "yolo"
    covered = min(len(paired) + len(named), len(layout.index.images))
    return has_boxes, is_primary, announced, covered, -candidate.first.count(os.sep)


def _no_labels(layout: Layout) -> FrcnnError:
    unused = [
        path for path in layout.others if foreign.may_hold_labels(path) and not yolo.is_class_list(path)
    ]
    for path in unused[:100]:
        if description := foreign.description(path):
            return FrcnnError(f"{path}: {description}")
    if not unused:
        return NoLabels(
            f"{layout.root}: no labels were found: expected a .txt, .xml or .json named like each image, "
            "or a .json, .jsonl, .xml or .csv file for all of them",
            layout.images,
        )
    readable = ", ".join(own.name for own in FORMATS if own.read_set)
    named = ", ".join(os.path.relpath(path, layout.root) for path in unused[:_FILES_NAMED])
    more = f" and {len(unused) - _FILES_NAMED:,} more" if len(unused) > _FILES_NAMED else ""
    return NoLabels(
        f"{layout.root}: no labels were found in {named}{more}: none is named like an image, or is a file "
        f"for many images in a format that frcnn reads ({readable})",
        layout.images,
    )
