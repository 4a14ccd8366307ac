"""Recognises the label format among a dataset's files, and reads the labels."""

import os
from collections import defaultdict
from dataclasses import dataclass, field

from frcnn.datasets import files
from frcnn.datasets.formats import FORMATS, LabelFormat, yolo
from frcnn.datasets.formats.record import LabelFile, Record, Surroundings
from frcnn.datasets.layout import Layout
from frcnn.datasets.problems import Fault, Problem
from frcnn.errors import FrcnnError
from frcnn.utils.console import progress


@dataclass
class Labels:
    format: LabelFormat
    classes: list[str] = field(default_factory=list)  # those declared, in order; records may name more
    records: list[tuple[str, Record]] = field(default_factory=list)  # each with its image's path
    refused: set[str] = field(default_factory=set)  # images whose label file has an error


@dataclass
class _Candidate:
    """The files of one format."""

    format: LabelFormat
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
        announced = layout.config is not None and candidate.format.name == "yolo"
        return announced, min(covered, len(layout.images)), -candidate.first.count(os.sep)

    if len(candidates) > 1:
        candidates.sort(key=preference, reverse=True)
    chosen = candidates[0]
    for other in candidates[1:]:
        message = f"{other.format.name} labels are here too; {chosen.format.name} comes first"
        problems.append(Problem(Fault.RIVAL_LABELS, other.first, message))
    if chosen.per_image:
        labels = Labels(chosen.format)
        # labelImg can change format between images, and those images are not background.
        for candidate in candidates:
            _read_per_image(candidate, layout, labels, problems)
        return labels
    for path, error in unreadable.items():
        if files.suffix_of(path) == chosen.format.suffix:
            problems.append(Problem.from_error(path, error))
    return _pair_per_set(chosen, layout, problems)


def _find_candidates(layout: Layout) -> tuple[list[_Candidate], dict[str, FrcnnError]]:
    groups = defaultdict(list)
    for path in layout.others:
        if not yolo.is_class_list(path):
            groups[files.suffix_of(path), files.folder_of(path)].append(path)
    candidates = [_Candidate(own) for own in FORMATS]
    unreadable = {}
    for (suffix, _), paths in groups.items():
        fitting = [candidate for candidate in candidates if candidate.format.suffix == suffix]
        per_image = next((candidate for candidate in fitting if candidate.format.image_reader), None)
        if per_image and any(map(layout.index.has_stem_of, paths)):
            per_image.per_image += paths
            continue
        for path in paths:
            try:
                _offer(path, fitting)
            except FrcnnError as error:
                unreadable[path] = error
    return [candidate for candidate in candidates if candidate.per_image or candidate.per_set], unreadable


def _offer(path: str, candidates: list[_Candidate]) -> None:
    """Gives a file of many images' labels to the first format that recognises it."""
    for candidate in candidates:
        if candidate.format.read_set and (file := candidate.format.read_set(path)):
            candidate.per_set.append(file)
            return


def _read_per_image(candidate: _Candidate, layout: Layout, labels: Labels, problems: list[Problem]) -> None:
    """Adds to `labels` the images that it does not have yet."""
    if candidate.format.image_reader is None:
        return
    config = layout.config
    surroundings = Surroundings(
        other_files=layout.others,
        classes=config.classes if config else None,
        classes_file=config.path if config else "",
        keypoints=config is not None and config.keypoints,
        declare_classes=labels.classes.extend,
        report=problems.append,
    )
    read = candidate.format.image_reader(surroundings)
    paired = _pair_by_stem(candidate.per_image, layout, problems if candidate.format is labels.format else [])
    for image in labels.refused.union(image for image, _ in labels.records):
        paired.pop(image, None)
    for image, path in progress(paired.items(), desc="Labels"):
        try:
            record = read(path) if os.path.getsize(path) else Record(path, image)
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
        if image is None:
            continue
        rival = paired.setdefault(image, path)
        if rival != path:
            wins = layout.index.mirrors(path, image) and not layout.index.mirrors(rival, image)
            paired[image], loser = (path, rival) if wins else (rival, path)
            problems.append(
                Problem(Fault.RIVAL_LABELS, loser, f"{image} takes its labels from {paired[image]}; left out")
            )
    return paired


def _pair_per_set(chosen: _Candidate, layout: Layout, problems: list[Problem]) -> Labels:
    def split_of(file: LabelFile) -> str | None:
        return files.named_split(file.path.removeprefix(layout.root))

    labels = Labels(chosen.format)
    used = [file for file in chosen.per_set if not file.secondary] or chosen.per_set
    # The training file comes first, so that it sets the order of the classes.
    for file in sorted(used, key=lambda file: split_of(file) != "train"):
        labels.classes += file.classes
        split = split_of(file)
        problems += [Problem(Fault.DROPPED, file.path, f"{fault}; dropped") for fault in file.dropped]
        misses: list[Problem] = []
        for record in file.records:
            record.split = record.split or split
            if image := layout.index.resolve(record.image, file.path, misses):
                labels.records.append((image, record))
        if len(misses) == len(file.records) > 1:
            misses = [
                Problem(
                    Fault.MISSING_IMAGE,
                    file.path,
                    f"none of its images is under {layout.root}: {misses[0].message}",
                )
            ]
        problems += misses
    return labels
