"""YOLO's `data.yaml`: the class names, and where each split's images are."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from frcnn.datasets import files
from frcnn.datasets.formats.parsing import read_lines, reading, within_limit
from frcnn.datasets.formats.yolo import read_class_list
from frcnn.datasets.problems import Fault, Problem
from frcnn.errors import FrcnnError, first_line
from frcnn.utils.own_output import is_own_dataset

_SPLIT_KEYS = ("train", "val", "valid", "validation", "test")
_NOTHING = ("", "~", "null", "None")
_MOST_DEPTH = 50
_MOST_VALUES = 1_000_000


@dataclass
class DataYaml:
    path: str
    classes: list[str] | None
    root: str  # its `path:` key
    entries: dict[str, list[str]]  # for each split: folders, lists of images, or images
    keypoints: bool


def read_data_yaml(path: str) -> DataYaml | None:
    """None for a YAML file of another kind."""
    with reading(path), open(within_limit(path, "YAML"), "rb") as file:
        text = file.read()
        try:
            _require_modest(text)
            # BaseLoader keeps every value as text: `no` and `1` are class names here.
            content = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(f"not valid YAML: {_explain(error)}") from None
        if not isinstance(content, dict):
            return None
        content = {key.strip().lower(): value for key, value in content.items() if value not in _NOTHING}
        entries: dict[str, list[str]] = {}
        for key in _SPLIT_KEYS:
            values = content.get(key, [])
            values = values if isinstance(values, list) else [values]
            if not all(isinstance(value, str) for value in values):
                return None  # a training configuration with a `train:` section
            if values:
                entries.setdefault(files.SPLIT_WORDS[key], []).extend(values)
        if is_own_dataset(files.folder_of(path)):  # Ultralytics insists on splits that the set may not have
            entries = {split: own for split, own in entries.items() if files.named_split(own[0]) == split}
        classes = _classes(content, files.folder_of(path))
        if classes is None and "train" not in entries:
            return None
        return DataYaml(path, classes, files.native(content.get("path", "")), entries, "kpt_shape" in content)


def _require_modest(text: bytes) -> None:
    """Counts the values as if each alias were written out, without building any."""
    values = 0
    sizes = dict[str | None, int]()
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            sizes[event.anchor] = _MOST_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 100  # a long text counts as many
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > _MOST_DEPTH:
            raise ValueError(f"it is nested over {_MOST_DEPTH} levels deep")
        if values > _MOST_VALUES:
            raise ValueError(f"it holds over {_MOST_VALUES:,} values, with its aliases written out")


def _explain(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        escape = "escape" in str(error.problem) or "hexadecimal" in str(error.problem)
        hint = "; put a path with backslashes in single quotes" if escape else ""
        return f"line {error.problem_mark.line + 1}: {error.problem}{hint}"
    return f"{first_line(error)}; save the file as UTF-8"


def _classes(content: dict[str, Any], folder: str) -> list[str] | None:
    names = content.get("names")
    count = str(content.get("nc", "")).removesuffix(".0")
    if count and not (count.isdecimal() and 0 < int(count) <= 100_000):
        raise ValueError(f"nc is {count!r}, which is not a number of classes")
    if names is None:
        return [str(number) for number in range(int(count))] if count else None
    if isinstance(names, dict):
        if set(names) != {str(number) for number in range(len(names))}:
            raise ValueError(f"names must be numbered from 0 to {len(names) - 1}")
        names = [names[str(number)] for number in range(len(names))]
    elif isinstance(names, str):
        class_list = os.path.join(folder, files.native(names))
        names = read_class_list(class_list) if os.path.isfile(class_list) else names
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("names must be a list of class names, such as [cat, dog]")
    if count and int(count) != len(names):
        raise ValueError(f"nc is {count}, but there are {len(names)} names")
    return names


def list_images(config: DataYaml, problems: list[Problem]) -> dict[str, list[str]]:
    """Each split's image files."""
    base = _base(config)
    splits: dict[str, list[str]] = {}
    for split, entries in config.entries.items():
        for entry in entries:
            try:
                place, moved = _locate_split(os.path.join(config.root, files.native(entry)), base, split)
            except FileNotFoundError as error:
                if split == "train" or "train" not in config.entries or isinstance(error, _Ambiguous):
                    raise FrcnnError(f"{config.path}: {split}: {error}") from None
                problems.append(Problem(Fault.MISSING_IMAGE, config.path, f"{split}: {error}; left out"))
                continue
            if moved:
                problems.append(
                    Problem(Fault.MOVED, config.path, f"{split}: {entry} is not there; {place} is used")
                )
            splits.setdefault(split, []).extend(_images_at(place, base, config, problems))
    return splits


class _Ambiguous(FileNotFoundError):
    pass


def _base(config: DataYaml) -> str:
    """The folder that paths count from: the file's own, unless only the working folder or one above fits."""
    own = files.folder_of(config.path)
    first = os.path.join(config.root, files.native(next(iter(config.entries.values()))[0]))
    with suppress(FileNotFoundError):
        _locate(first, own)
        return own
    others = [*map(str, Path(own).parents), os.getcwd()]
    return next((base for base in others if os.path.exists(os.path.normpath(os.path.join(base, first)))), own)


def _locate_split(written: str, base: str, split: str) -> tuple[str, bool]:
    """As `_locate`, or else under the split's other names: a folder `valid` is often renamed `val`."""
    try:
        return _locate(written, base)
    except _Ambiguous:
        raise
    except FileNotFoundError:
        names = [word for word, own in files.SPLIT_WORDS.items() if own == split and word != "trainval"]
        before, *found = re.split(rf"(?i)(?<![a-z])({'|'.join(names)})(?![a-z])", written, maxsplit=1)
        for name in [*names, *map(str.title, names)] if found else []:
            with suppress(FileNotFoundError):
                return _locate(before + name + found[1], base)[0], True
        raise


def _locate(written: str, folder: str) -> tuple[str, bool]:
    """Where a path that counts from `folder` leads, and whether only its trailing parts fitted."""
    # Roboflow writes ../train/images for a folder that is beside the file.
    direct = [os.path.join(folder, path) for path in (written.removeprefix(f"..{os.sep}"), written)]
    tried = [os.path.normpath(os.path.expanduser(written) if written.startswith("~") else p) for p in direct]
    if found := next(filter(os.path.exists, tried), None):
        return found, False

    parts = [part for part in written.split(os.sep) if part not in ("", ".", "..") and part[-1] != ":"]
    # `valid/images` must not shrink to `images`, which would be another split's.
    in_a_split = len(parts) > 1 and files.named_split(parts[-2]) and not files.named_split(parts[-1])
    shortest = 2 if in_a_split else 1
    tails = [os.path.join(folder, *parts[-depth:]) for depth in range(len(parts), shortest - 1, -1)]
    fitting = list(filter(os.path.exists, tails))
    if len(fitting) == 1:
        return fitting[0], True
    if fitting:
        raise _Ambiguous(f"{written} is not there, and could mean {' or '.join(fitting)}")
    raise FileNotFoundError(f"{written} was not found; tried {', '.join(dict.fromkeys(tried + tails))}")


def _images_at(place: str, base: str, config: DataYaml, problems: list[Problem]) -> list[str]:
    if os.path.isdir(place):
        inner = os.path.join(place, "images")
        return files.images_among(files.walk(inner if os.path.isdir(inner) else place))
    if files.is_image(place):
        return [place]

    @cache
    def folders_meant(written: str) -> list[str]:
        found = []
        for path, start in ((written, files.folder_of(place)), (os.path.join(config.root, written), base)):
            with suppress(FileNotFoundError):
                found.append(_locate(path, start)[0])
        return found

    images = []
    for line in filter(str.strip, read_lines(place)):
        folder, name = os.path.split(files.native(line))
        image = next(filter(os.path.isfile, (os.path.join(f, name) for f in folders_meant(folder))), None)
        if image:
            images.append(image)
        else:
            problems.append(Problem(Fault.MISSING_IMAGE, place, f"{line.strip()} was not found; left out"))
    return images


def list_label_files(images: list[str]) -> list[str]:
    """The files in every folder where the labels of these images could be."""
    places: dict[str, None] = {}
    for folder in dict.fromkeys(map(files.folder_of, images)):
        places[folder] = None
        parts = folder.split(os.sep)
        named = [i for i, part in enumerate(parts) if part.lower() in files.IMAGE_FOLDERS]
        for depth in (*named[-1:], len(parts) - 1, len(parts)):
            parent = os.sep.join(parts[:depth]) + os.sep
            for child in sorted(os.listdir(parent)):
                if child.lower() in files.LABEL_FOLDERS:
                    for rest in (parts[depth + 1 :], parts[depth:], []):
                        places[os.path.join(parent, child, *rest)] = None
    listed = (path for place in filter(os.path.isdir, places) for path in files.walk(place, recursive=False))
    return [path for path in listed if not files.is_image(path)]
