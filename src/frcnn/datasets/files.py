"""Lists a dataset's files, and reads what their names say. Paths are absolute strings, for speed."""

import math
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from statistics import median_high

from frcnn.utils.outputs import OUTPUT_MARK

IMAGE_SUFFIXES = frozenset(
    f".{suffix}" for suffix in "avif bmp gif jfif jp2 jpeg jpg mpo pgm png ppm tif tiff webp".split()
)
IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})
LABEL_FOLDERS = frozenset({"labels", "label", "annotations", "annotation", "annots", "ann", "anns", "xmls"})
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def walk(root: str, recursive: bool = True) -> Iterator[str]:
    """The files under `root` in name order, through links, without hidden files and frcnn's output."""
    yield from _walk(root, recursive, ancestors=())


def _walk(folder: str, recursive: bool, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.is_dir():
            yield entry.path
        elif recursive and not os.path.exists(os.path.join(entry.path, OUTPUT_MARK)):
            yield from _walk(entry.path, recursive, (*ancestors, real))


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0] or os.sep


def name_of(path: str) -> str:
    return path.rpartition(os.sep)[2]


def stem_of(path: str) -> str:
    name = name_of(path)
    return name.rpartition(".")[0] or name


def suffix_of(path: str) -> str:
    _, dot, suffix = name_of(path).rpartition(".")
    return dot + suffix.lower() if dot else ""


def is_image(path: str) -> bool:
    return suffix_of(path) in IMAGE_SUFFIXES


def native(path: str) -> str:
    """A path written on any system, with this system's separators."""
    return path.strip().replace("\\", "/").replace("/", os.sep)


def shared_depth(a: str, b: str) -> int:
    """How many leading folders two paths have in common."""
    return sum(takewhile(bool, map(str.__eq__, a.split(os.sep), b.split(os.sep))))


def not_nested(paths: list[str], images: list[str]) -> list[str]:
    """Leaves out files that lie deeper than most images: they describe another set kept inside this one."""
    depth = median_high(image.count(os.sep) for image in images) if images and paths else math.inf
    return [path for path in paths if path.count(os.sep) <= depth]


@lru_cache(maxsize=4096)
def named_split(text: str) -> str | None:
    """The split that a name or path speaks of last: `val2017`, `images/train`, `TestSet`."""
    words = (word.lower() for word in reversed(re.findall("[A-Z]?[a-z]+|[A-Z]+", text)))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)


def folder_split(path: str, root: str) -> str | None:
    """The split that the folders between `root` and a file name."""
    return named_split(folder_of(path).removeprefix(root)) if path.startswith(root) else None
