"""Reads a dataset's label files, and pairs what they say with the images."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

from frcnn.datasets import files
from frcnn.datasets.candidates import Candidate, find_candidates
from frcnn.datasets.formats import LabelFormat, foreign
from frcnn.datasets.formats.record import LabelFile, Record, Surroundings
from frcnn.datasets.layout import Layout
from frcnn.datasets.merging import merged_by_image
from frcnn.datasets.problems import Fault, Problem
from frcnn.errors import FrcnnError
from frcnn.utils.console import progress


@dataclass
class Labels:
    format: LabelFormat
    classes: list[str] = field(default_factory=list)  # those declared, in order; records may name more
    records: list[tuple[str, Record]] = field(default_factory=list)  # each with its image's path
    refused: set[str] = field(default_factory=set)  # images whose label file has an error

    def images(self) -> set[str]:
        return self.refused.union(image for image, _ in self.records)


def read_labels(layout: Layout, problems: list[Problem]) -> Labels:
    (chosen, *others), unreadable = find_candidates(layout)
    for path, error in unreadable.items():
        if files.suffix_of(path) in chosen.format.suffixes:
            problems.append(Problem.from_error(path, error))
    labels = _read(chosen, layout, set(), problems)

    # A project may change tools, and labelImg its format, between images. Those images are not background.
    for other in others:
        message = f"{other.format.name} labels are here too; {chosen.format.name} comes first"
        problems.append(Problem(Fault.RIVAL_LABELS, other.first, message))
        other.per_set = [file for file in other.per_set if not file.secondary]
        its_problems: list[Problem] = []
        empty = {image for image, record in labels.records if not record.names}
        more = _read(other, layout, labels.images() - empty, its_problems)
        more.records = [
            (image, record) for image, record in more.records if record.names or image not in empty
        ]
        if more.records or chosen.per_image:  # else they may be no labels at all, but captions
            problems += [problem for problem in its_problems if problem.fault is not Fault.MISSING_IMAGE]
            labels.classes += more.classes if more.records else []
            replaced = {image for image, _ in more.records}
            labels.records = [pair for pair in labels.records if pair[0] not in replaced] + more.records
            labels.refused |= more.refused
    labels.records = merged_by_image(labels.records, problems)
    return labels


def _read(candidate: Candidate, layout: Layout, taken: set[str], problems: list[Problem]) -> Labels:
    """For the images that are not `taken`."""
    labels = Labels(candidate.format)
    _read_per_image(candidate, layout, taken, labels, problems)
    _pair_per_set(candidate, layout, taken | labels.images(), labels, problems)
    return labels


def _read_per_image(
    candidate: Candidate, layout: Layout, taken: set[str], labels: Labels, problems: list[Problem]
) -> None:
    if candidate.format.image_reader is None:
        return
    config = layout.config
    surroundings = Surroundings(
        label_files=candidate.per_image,
        other_files=layout.others,
        classes=config.classes if config else None,
        classes_file=config.path if config else "",
        keypoints=config is not None and config.keypoints,
        declare_classes=labels.classes.extend,
        report=problems.append,
    )
    read = candidate.format.image_reader(surroundings)
    paired = [pair for pair in _pair_by_stem(candidate.per_image, layout, problems) if pair[0] not in taken]
    for image, path in progress(paired, desc="Labels"):
        try:
            record = read(path) if os.path.getsize(path) else Record(path, image)
            labels.records.append((image, record))
        except FrcnnError as error:
            labels.refused.add(image)
            description = os.path.isfile(path) and foreign.description(path)
            problems.append(Problem.from_error(path, FrcnnError(description) if description else error))


def _pair_by_stem(paths: list[str], layout: Layout, problems: list[Problem]) -> list[tuple[str, str]]:
    """Each image with each of its label files. One in the image's own place wins over those elsewhere."""
    by_image = defaultdict(list)
    for path in paths:
        stem = files.stem_of(path)
        is_note = stem.lower() in files.SPLIT_WORDS or stem.lower().startswith(("readme", "license"))
        if is_note and not layout.index.has_stem_of(path):
            continue
        if image := layout.index.resolve(stem, path, problems):
            by_image[image].append(path)

    @cache
    def has_boxes(folder: str) -> bool:
        return any(os.path.getsize(path) for path in paths if files.folder_of(path) == folder)

    for image, own in by_image.items():
        if len(own) > 1:
            ranks = [(has_boxes(files.folder_of(path)), layout.index.mirrors(path, image)) for path in own]
            best = [path for path, rank in zip(own, ranks, strict=True) if rank == max(ranks)]
            message = f"{image} takes its labels from {best[0]}; left out"
            problems += [Problem(Fault.RIVAL_LABELS, path, message) for path in own if path not in best]
            own[:] = best
    return [(image, path) for image, own in by_image.items() for path in own]


def _pair_per_set(
    candidate: Candidate, layout: Layout, taken: set[str], labels: Labels, problems: list[Problem]
) -> None:
    def split_of(file: LabelFile) -> str | None:
        return files.named_split(files.stem_of(file.path)) or layout.index.folders.split_of(file.path)

    used = [file for file in candidate.per_set if not file.secondary] or candidate.per_set
    # The training file comes first, so that it sets the order of the classes.
    for file in sorted(used, key=lambda file: (not file.has_boxes, split_of(file) != "train")):
        labels.classes += file.classes
        problems += [Problem(Fault.DROPPED, file.path, f"{fault}; dropped") for fault in file.dropped]
        if file.remark:
            problems.append(Problem(Fault.REINTERPRETED, file.path, file.remark))
        # An empty export beside the real one says nothing of that one's images.
        skipped = taken if file.has_boxes else taken | labels.images()
        split = split_of(file)
        misses: list[Problem] = []
        for record in file.records:
            record.split = record.split or split
            image = layout.index.resolve(record.image, file.path, misses)
            if image and image not in skipped:
                labels.records.append((image, record))
        if len(misses) == len(file.records) > 1:
            message = f"none of its images is under {layout.root}: {misses[0].message}"
            misses = [Problem(Fault.MISSING_IMAGE, file.path, message)]
        problems += misses
