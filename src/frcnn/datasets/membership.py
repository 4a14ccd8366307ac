"""Puts each image, with its labels or as background, in its split."""

import os
from collections import Counter, defaultdict
from functools import cache

from frcnn.config import Unlabelled
from frcnn.datasets import files
from frcnn.datasets.dataset import SPLITS, Labelling
from frcnn.datasets.formats.record import Record
from frcnn.datasets.labels import Labels
from frcnn.datasets.layout import Layout
from frcnn.datasets.problems import Fault, Problem
from frcnn.datasets.split_folders import SplitFolders
from frcnn.utils.console import counted

_MOST_BACKGROUND_IMAGES = 2
_MOST_BACKGROUND_SHARE = 0.1

# For each split, each image's labels. None as a key: no split; as a value: no label file.
_Members = dict[str | None, dict[str, Record | None]]


def assign_splits(
    layout: Layout, labels: Labels, unlabelled: Unlabelled | None, problems: list[Problem]
) -> dict[str, dict[str, Record]]:
    members = _by_lists(layout, labels) if layout.listed else _by_names(layout, labels, problems)
    placed = {image for split, images in members.items() if split for image in images}
    loose = {image: record for image, record in members.pop(None, {}).items() if image not in placed}
    if "train" not in members:
        members["train" if members else "all"] = loose
    else:
        _report_folders(list(loose), "in no split", problems)

    unusable = labels.refused | layout.index.contested.difference(image for image, _ in labels.records)
    splits = {
        split: {image: record for image, record in members.get(split, {}).items() if image not in unusable}
        for split in SPLITS
    }
    if unlabelled is None:
        unlabelled = "skip" if any(map(_is_half_labelled, splits.values())) else "background"
    _report_empty_labels(layout.root, [record for _, record in labels.records], problems)
    return {split: _settled(split, images, unlabelled, problems) for split, images in splits.items()}


def _is_half_labelled(images: dict[str, Record | None]) -> bool:
    """A few images without a label file are background, as YOLO has it. Many are work that is still to do."""
    missing = sum(record is None for record in images.values())
    return max(_MOST_BACKGROUND_IMAGES, _MOST_BACKGROUND_SHARE * len(images)) < missing < len(images)


def _settled(
    split: str, images: dict[str, Record | None], unlabelled: Unlabelled, problems: list[Problem]
) -> dict[str, Record]:
    labelled = {image: record for image, record in images.items() if record}
    missing = [image for image in images if image not in labelled]
    if not missing:
        return labelled
    folder = files.folder_of(missing[0])
    if not labelled:
        message = f"the {split} split has no labels; it serves prediction only"
        problems.append(Problem(Fault.UNLABELLED, folder, message))
    elif unlabelled == "skip":
        message = (
            f"{len(missing):,} of {counted(len(images), 'image')} have no label file, such as "
            f"{files.name_of(missing[0])}; left out (if they show no object, use --unlabelled background)"
        )
        problems.append(Problem(Fault.UNLABELLED, folder, message))
        return labelled
    else:
        problems += [
            Problem(Fault.BACKGROUND, image, "has no labels; taken as background") for image in missing
        ]
    state = Labelling.BACKGROUND if labelled else Labelling.PENDING
    return {image: record or Record(image, image, labelling=state) for image, record in images.items()}


def _report_empty_labels(root: str, records: list[Record], problems: list[Problem]) -> None:
    empty = sum(not record.names for record in records)
    if empty > max(_MOST_BACKGROUND_IMAGES, len(records) / 2):
        message = (
            f"the labels of {empty:,} of {len(records):,} images are empty, which means background; "
            "if those are not labelled yet, remove their label files or entries"
        )
        problems.append(Problem(Fault.UNLABELLED, root, message))


def _by_lists(layout: Layout, labels: Labels) -> _Members:
    records: dict[str, Record | None] = dict(labels.records)
    members: _Members = {
        split: {i: records.get(i) for i in images} for split, images in layout.listed.items()
    }
    return {**members, None: records}


def _by_names(layout: Layout, labels: Labels, problems: list[Problem]) -> _Members:
    """Splits from the names of label files and folders."""
    classes = {*labels.classes, *(name for _, record in labels.records for name in record.names)}
    folders = SplitFolders(layout.root, [*layout.images, *layout.others], classes)
    members: _Members = defaultdict(dict)
    for image, record in labels.records:
        split = record.split or folders.split_of(image) or folders.split_of(record.source)
        first = members[split].setdefault(image, record)
        if first is not record and first is not None:
            problems.append(
                Problem(
                    Fault.RIVAL_LABELS,
                    record.source,
                    f"{image} is labelled in {first.source} already; left out",
                )
            )

    @cache
    def collection(folder: str) -> tuple[str, str | None]:
        """Folders under one `images` folder belong together, split by split."""
        parts = folder.split(os.sep)
        depths = [i + 1 for i, part in enumerate(parts) if part.lower() in files.IMAGE_FOLDERS]
        top = os.sep.join(parts[: max(depths, default=None)])
        inside = top if len(top) >= len(layout.root) else folder
        return inside, folders.split_of(os.path.join(folder, ""))

    # An image without labels is background only among labelled ones: elsewhere it may be a mask or a plot.
    homes = defaultdict(set)
    for split, images in members.items():
        for folder in set(map(files.folder_of, images)):
            homes[collection(folder)].add(split)
    labelled = {image for image, _ in labels.records}
    has_test_labels = "test" in members
    strays = []
    for image in (image for image in layout.images if image not in labelled):
        place = collection(files.folder_of(image))
        if len(homes[place]) == 1 and not labels.format.lists_every_image and not layout.partial:
            members[next(iter(homes[place]))][image] = None
        elif place[1] == "test" and not homes[place] and not has_test_labels:
            members["test"][image] = None
        elif image not in labels.refused:
            strays.append(image)
    if not layout.partial:
        _report_folders(strays, "without labels", problems)
    return members


def _report_folders(images: list[str], fault: str, problems: list[Problem]) -> None:
    examples = {files.folder_of(image): files.name_of(image) for image in reversed(images)}
    for folder, count in Counter(map(files.folder_of, images)).items():
        problems.append(
            Problem(
                Fault.UNLABELLED,
                folder,
                f"{counted(count, 'image')} {fault}, such as {examples[folder]}; left out",
            )
        )
