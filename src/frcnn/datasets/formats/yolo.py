"""YOLO and Darknet: one text file an image, with rows `class centre-x centre-y width height` in fractions."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

import yaml

from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind, Labelling, Sample
from frcnn.datasets.formats import yolo_rows
from frcnn.datasets.formats.parsing import name_text, read_json, read_lines, write_lines
from frcnn.datasets.formats.record import Record, Surroundings
from frcnn.datasets.image_index import folded
from frcnn.datasets.problems import Fault, Problem
from frcnn.errors import FrcnnError

_ROWS_TO_JUDGE_BY = 500
_MOST_CLASSES = 100_000
_CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")


def is_class_list(path: str) -> bool:
    return files.suffix_of(path) in (".names", ".labels") or files.name_of(path).lower() in _CLASS_LISTS


def read_class_list(path: str) -> list[str]:
    return [line for line in read_lines(path) if line.strip()]


def reader(surroundings: Surroundings) -> Callable[[str], Record]:
    """Names each file's classes by `data.yaml`, or else by the nearest list of classes."""
    class_lists = list(filter(is_class_list, surroundings.other_files))

    @cache
    def classes_for(folder: str) -> list[str] | None:
        classes = surroundings.classes
        unnamed = classes is None or classes == [str(number) for number in range(len(classes))]
        if unnamed and class_lists:  # labelImg leaves one in each folder, and they may differ
            nearest = max(class_lists, key=lambda path: (files.shared_depth(path, folder), -len(path)))
            classes = _as_numbered_in_notes(read_class_list(nearest), files.folder_of(nearest))
        elif classes:
            for path in class_lists:
                if files.governs(path, folder):
                    _compare_names(path, classes, surroundings)
        if classes is None:
            message = "no data.yaml or classes.txt names the classes; numbers are used"
            surroundings.report(Problem(Fault.CLASS_NAMES, folder, message))
        surroundings.declare_classes([name for name in classes or [] if name])
        return classes

    @cache
    def has_extras() -> bool:
        if surroundings.keypoints:
            return True
        paths = surroundings.label_files
        if not yolo_rows.are_boxes_with_extras(list(islice(_long_rows(paths), _ROWS_TO_JUDGE_BY))):
            return False
        message = "the rows go on after the box, with keypoints or other values; only the box is used"
        surroundings.report(Problem(Fault.REINTERPRETED, files.folder_of(paths[0]), message))
        return True

    return lambda path: _read(path, classes_for(files.folder_of(path)), has_extras)


def _as_numbered_in_notes(classes: list[str], folder: str) -> list[str]:
    """Label Studio's list is in no particular order, and its `notes.json` has the numbers. A gap is ""."""
    notes = os.path.join(folder, "notes.json")
    with suppress(FrcnnError, LookupError, TypeError, ValueError):  # there is none, or it is someone else's
        names = {int(own["id"]): name_text(own["name"]) for own in read_json(notes)["categories"]}
        if sorted(map(str.strip, names.values())) == sorted(map(str.strip, classes)):
            return [names.get(number, "") for number in range(min(max(names), _MOST_CLASSES) + 1)]
    return classes


def _long_rows(paths: list[str]) -> Iterator[list[float]]:
    for path in paths:
        with suppress(FrcnnError, ValueError):  # that is reported when the file is read
            rows = (yolo_rows.numbers(line)[1:] for _, line in _filled_lines(path))
            yield from (row for row in rows if len(row) > 5)


def _compare_names(class_list: str, declared: list[str], surroundings: Surroundings) -> None:
    """A list may be longer or shorter than `data.yaml`'s, but a number must not mean two classes."""
    listed = [folded(name.strip()) for name in read_class_list(class_list)]
    names = [folded(name.strip()) for name in declared]
    differing = [number for number, pair in enumerate(zip(listed, names, strict=False)) if len(set(pair)) > 1]
    if not differing:
        return
    number = differing[0]
    config = surroundings.classes_file
    conflict = f"class {number} is {listed[number]!r} here, and {names[number]!r} in {config}"
    # One list for the whole set, in the same order, is from before the classes were renamed.
    is_renamed = not any(listed[own] in names or names[own] in listed for own in differing)
    if is_renamed and files.folder_of(class_list) == files.folder_of(config):
        surroundings.report(Problem(Fault.CLASS_NAMES, class_list, f"{conflict}, whose names are used"))
    else:
        remedy = "if this file is right, renumber its labels to match; if not, delete it"
        surroundings.report(Problem(Fault.FATAL, class_list, f"{conflict}; {remedy}"))


def _read(path: str, classes: list[str] | None, has_extras: Callable[[], bool]) -> Record:
    """Without `classes`, a class is named by its number."""
    record = Record(path, files.stem_of(path), relative=True)
    for line_number, line in _filled_lines(path):
        try:
            label, *values = yolo_rows.numbers(line)
            box = yolo_rows.box_of(values, len(values) > 4 and has_extras())
            record.add(_class_name(label, classes), box)
        except ValueError as error:
            raise FrcnnError(f"{path}: line {line_number}: {error}") from None
    return record


def _filled_lines(path: str) -> Iterator[tuple[int, str]]:
    numbered = enumerate(read_lines(path), 1)
    return ((number, line) for number, line in numbered if line.strip() and not line.lstrip().startswith("#"))


def _class_name(label: float, classes: list[str] | None) -> str:
    if label < 0 or not label.is_integer():
        raise ValueError(f"the class is {label:g}, not a whole number from 0; a row starts with its class")
    if classes is None:
        return str(int(label))
    if label >= len(classes):
        cause = "classes count from 0, not 1, or " if label == len(classes) else ""
        raise ValueError(f"class {label:g} is beyond the {len(classes)} names; {cause}a name is missing")
    if not classes[int(label)]:
        raise ValueError(f"class {label:g} is not in notes.json")
    return classes[int(label)]


def image_folder(split: str) -> str:
    return "images" if split == "all" else f"images/{split}"


def write(dataset: Dataset, folder: Path) -> None:
    """A difficult object becomes a plain one, and a crowd is dropped."""
    write_lines(dataset.classes, folder / "classes.txt")  # where Label Studio looks
    for split, samples in dataset.splits.items():
        labels = folder / image_folder(split).replace("images", "labels")
        labels.mkdir(parents=True)
        write_lines(dataset.classes, labels / "classes.txt")  # where labelImg looks
        for sample in samples:
            if sample.labelling is Labelling.PENDING:
                continue
            rows = [
                _row(label, box, sample) for label, box, kind, _ in sample.objects() if kind != Kind.CROWD
            ]
            (labels / f"{files.stem_of(sample.image)}.txt").write_text("".join(rows))
    # Ultralytics insists on `train` and `val`, and CVAT takes any key but those and `names` for a split.
    config: dict[str, object] = dict.fromkeys(("train", "val"), image_folder(next(iter(dataset.splits))))
    config |= {split: image_folder(split) for split in dataset.splits if split != "all"}
    config["names"] = dict(enumerate(dataset.classes))
    (folder / "data.yaml").write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False), "utf-8")


def _row(label: int, box: list[float], sample: Sample) -> str:
    x1, y1, x2, y2 = (
        value / side for value, side in zip(box, (sample.width, sample.height) * 2, strict=True)
    )
    return f"{label} {(x1 + x2) / 2:.8f} {(y1 + y2) / 2:.8f} {x2 - x1:.8f} {y2 - y1:.8f}\n"
