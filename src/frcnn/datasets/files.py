"""Lists a dataset's files, and reads what their names say. Paths are absolute strings, for speed."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from statistics import median_high

from frcnn.images.decoding import UNSUPPORTED_SUFFIXES
from frcnn.utils import own_output

# A camera may save one of these beside a JPEG of the same shot.
_SIDECAR_SUFFIXES = UNSUPPORTED_SUFFIXES | {".heic", ".heif"}
IMAGE_SUFFIXES = _SIDECAR_SUFFIXES.union(
    f".{suffix}" for suffix in "avif bmp gif jfif jp2 jpe jpeg jpg mpo pgm png pnm ppm tif tiff webp".split()
)
IMAGE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages"})
LABEL_FOLDERS = frozenset({"labels", "label", "annotations", "annotation", "annots", "ann", "anns", "xmls"})
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def walk(root: str, recursive: bool = True, skipped: list[str] | None = None) -> list[str]:
    """The files under `root` in name order, through links, without hidden files and frcnn's own output.

    That output is taken if there is no other image. `skipped` gains the folders of it that were not.
    """
    own_folders: list[str] = []
    found = list(_walk(root, recursive, own_folders, ancestors=()))
    if recursive and not any(map(is_image, found)):
        return list(_walk(root, recursive, None, ancestors=()))
    if skipped is not None:
        skipped += own_folders
    return found


def _walk(
    folder: str, recursive: bool, own_folders: list[str] | None, ancestors: tuple[str, ...]
) -> Iterator[str]:
    """With `own_folders`, frcnn's output is skipped."""
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up
        return
    with os.scandir(folder) as listing:
        entries = {entry.name: entry for entry in listing}
    has_own_files = own_folders is not None and own_output.FILE_LIST in entries
    hidden = own_output.own_files(folder) if has_own_files else set()
    for name, entry in sorted(entries.items()):
        if name.startswith(".") or name == "__MACOSX" or name in hidden:
            continue
        if not entry.is_dir():
            yield entry.path
        elif recursive and own_folders is not None and own_output.is_own_folder(entry.path):
            own_folders.append(entry.path)
        elif recursive:
            yield from _walk(entry.path, recursive, own_folders, (*ancestors, real))


def images_among(paths: Iterable[str]) -> list[str]:
    """Of a shot that was saved as RAW or HEIC and also as JPEG, only the JPEG."""
    images = list(filter(is_image, paths))
    sidecars = {path for path in images if suffix_of(path) in _SIDECAR_SUFFIXES}
    if not sidecars:
        return images
    ordinary = {path.rpartition(".")[0] for path in images if path not in sidecars}
    return [path for path in images if path not in sidecars or path.rpartition(".")[0] not in ordinary]


def governs(class_list: str, folder: str) -> bool:
    """Whether a list of classes lies in a folder of labels, above it, or with its images."""
    generic = IMAGE_FOLDERS | LABEL_FOLDERS
    above, own = (
        [part for part in path.split(os.sep) if part.lower() not in generic]
        for path in (folder_of(class_list), folder)
    )
    return own[: len(above)] == above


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
    return sum(takewhile(bool, map(str.__eq__, a.split(os.sep), b.split(os.sep), strict=False)))


def not_nested(paths: list[str], images: list[str]) -> list[str]:
    """Leaves out files that lie deeper than most images: they describe another set kept inside this one."""
    depth = median_high(image.count(os.sep) for image in images) if images and paths else math.inf
    return [path for path in paths if path.count(os.sep) <= depth]


@lru_cache(maxsize=4096)
def named_split(text: str) -> str | None:
    """The split that a name or path speaks of last: `val2017`, `images/train`, `TestSet`."""
    words = (word.lower() for word in reversed(re.findall("[A-Z]?[a-z]+|[A-Z]+", text)))
    return next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
