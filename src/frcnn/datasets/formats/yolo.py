"""YOLO and Darknet: one text file an image, with rows `class centre-x centre-y width height` in fractions."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import yaml

from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind, Labelling, Sample
from frcnn.datasets.formats.parsing import read_lines
from frcnn.datasets.formats.record import Record, Surroundings, bounds
from frcnn.datasets.image_index import folded
from frcnn.datasets.problems import Fault, Problem
from frcnn.errors import FrcnnError
from frcnn.utils.console import counted, log

# A box may reach somewhat outside its image; a value beyond this can only be pixels.
_LARGEST_FRACTION = 2.0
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
            classes = read_class_list(nearest)
        elif classes:
            for path in class_lists:
                if files.governs(path, folder):
                    _compare_names(path, classes, surroundings)
        if classes is None:
            message = "no data.yaml or classes.txt names the classes; numbers are used"
            surroundings.report(Problem(Fault.CLASS_NAMES, folder, message))
        surroundings.declare_classes(classes or [])
        return classes

    return lambda path: read(path, classes_for(files.folder_of(path)), surroundings.keypoints)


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


def read(path: str, classes: list[str] | None, keypoints: bool = False) -> Record:
    """Without `classes`, a class is named by its number. With `keypoints`, rows go on after the box."""
    record = Record(path, files.stem_of(path), relative=True)
    for line_number, line in enumerate(read_lines(path), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            label, *values = _numbers(line)
            record.add(_class_name(label, classes), _box(values[:4] if keypoints else values))
        except ValueError as error:
            raise FrcnnError(f"{path}: line {line_number}: {error}") from None
    return record


def _numbers(line: str) -> list[float]:
    # Commas separate values where decimals have points, and are the decimal mark where they have none.
    plain = line.replace(",", " " if "." in line else ".").replace(";", " ")
    try:
        return [float(word) for word in plain.split() or [""]]
    except ValueError:
        raise ValueError(f"{line.strip()[:80]!r} is not a row of numbers `class x y width height`") from None


def _class_name(label: float, classes: list[str] | None) -> str:
    if label < 0 or not label.is_integer():
        raise ValueError(f"the class is {label:g}, not a whole number from 0; a row starts with its class")
    if classes is None:
        return str(int(label))
    if label >= len(classes):
        cause = "classes count from 0, not 1, or " if label == len(classes) else ""
        raise ValueError(f"class {label:g} is beyond the {len(classes)} names; {cause}a name is missing")
    return classes[int(label)]


def _box(values: list[float]) -> tuple[float, float, float, float]:
    if len(values) < 4 or len(values) % 2:
        raise ValueError(
            f"{len(values)} numbers follow the class; a box has 4 (no score), and a polygon x y pairs"
        )
    if max(values) > _LARGEST_FRACTION:
        raise ValueError(f"{max(values):g} looks like pixels; divide by the image's width and height")
    if len(values) > 4:
        return bounds(values[::2], values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def image_folder(split: str) -> str:
    return "images" if split == "all" else f"{split}/images"


def write(dataset: Dataset, folder: Path) -> None:
    """YOLO has no flags: a difficult object becomes a plain one, and a crowd is dropped."""
    names = "".join(" ".join(name.splitlines()) + "\n" for name in dataset.classes)
    for split, samples in dataset.splits.items():
        labels = (folder / image_folder(split)).with_name("labels")
        labels.mkdir()
        (labels / "classes.txt").write_text(names, "utf-8")  # where labelImg looks
        for sample in samples:
            if sample.labelling is Labelling.PENDING:
                continue
            rows = [
                _row(label, box, sample) for label, box, kind, _ in sample.objects() if kind != Kind.CROWD
            ]
            (labels / f"{files.stem_of(sample.image)}.txt").write_text("".join(rows))
    config: dict[str, object] = {split: image_folder(split) for split in dataset.splits if split != "all"}
    config |= {"nc": len(dataset.classes), "names": dataset.classes}
    (folder / "data.yaml").write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False), "utf-8")
    flagged = sum(int((own.kinds != Kind.PLAIN).sum()) for split in dataset.splits.values() for own in split)
    if flagged:
        log.warning(
            f"YOLO cannot mark {counted(flagged, 'box')}: difficult ones are plain now, and crowds dropped"
        )


def _row(label: int, box: list[float], sample: Sample) -> str:
    x1, y1, x2, y2 = (
        value / side for value, side in zip(box, (sample.width, sample.height) * 2, strict=True)
    )
    return f"{label} {(x1 + x2) / 2:.8f} {(y1 + y2) / 2:.8f} {x2 - x1:.8f} {y2 - y1:.8f}\n"
