"""Finds the image that a label file or a list means."""

import os
import unicodedata
from collections import defaultdict
from functools import lru_cache

from frcnn.datasets import files
from frcnn.datasets.problems import Fault, Problem

Key = tuple[str, ...]


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


@lru_cache(maxsize=4096)
def _folder_key(folder: str) -> Key:
    """Without words like `images` and `labels`, so that an image and its label file get the same key."""
    generic = files.IMAGE_FOLDERS | files.LABEL_FOLDERS | {"", "."}
    return tuple(part for part in folded(folder).split(os.sep) if part not in generic)


def _key(path: str) -> Key:
    return (*_folder_key(path.rpartition(os.sep)[0]), _stem_key(files.name_of(path)))


def _stem_key(name: str) -> str:
    """Without any image suffix: `a`, `a.jpg` and `a.jpg.png` may each be a label file's name for an image."""
    while files.is_image(name):
        name = name.rpartition(".")[0]
    return folded(name)


class ImageIndex:
    def __init__(self, images: list[str], root: str) -> None:
        self.images = images
        self.root = root
        self.contested: set[str] = set()  # images that one name could not tell apart
        self._keys = {image: _key(image) for image in images}
        self._tables: dict[int, dict[Key, list[str]]] = {}

    def has_stem_of(self, label_file: str) -> bool:
        return (_stem_key(files.stem_of(label_file)),) in self._by_tail(1)

    def mirrors(self, label_file: str, image: str) -> bool:
        """Whether the two lie in the same folder, or in folders like `labels/a` and `images/a`."""
        return _folder_key(files.folder_of(label_file)) == self._keys[image][:-1]

    def resolve(self, name: str, source: str, problems: list[Problem]) -> str | None:
        """The one image that `name` means. If there is none, or several, that is reported."""
        found = self.find(name, source)
        if len(found) == 1:
            return found[0]
        self.contested.update(found)
        fault = f"could mean {found[0]} or {found[1]}" if found else "was not found among the images"
        problems.append(Problem(Fault.MISSING_IMAGE, source, f"{name[:200]} {fault}; left out"))
        return None

    def find(self, name: str, source: str) -> list[str]:
        """The images that best fit what the file `source` calls `name`: a stem, or any computer's path."""
        name = files.native(name)
        key = _key(os.path.normpath(os.path.join(files.folder_of(source), name)))
        found = self._by_tail(1).get(key[-1:], [])
        if len(found) > 1:
            # Look where the name points; failing that, for the longest end of it that some image has.
            longest = min(len(_key(name)), len(key))
            tails = [key, *(key[-depth:] for depth in range(longest, 0, -1))]
            found = next(images for tail in tails if (images := self._by_tail(len(tail)).get(tail)))
        split = files.folder_split(source, self.root)
        found = [
            image for image in found if not split or files.folder_split(image, self.root) in (split, None)
        ]
        if len(found) < 2:
            return found

        split = files.named_split(source.removeprefix(self.root))
        fit = {
            image: (
                files.folder_split(image, self.root) == split,
                files.name_of(image) == files.name_of(name),
                files.stem_of(image) == files.name_of(name),
                files.shared_depth(image, source),
                files.name_of(files.folder_of(image)).lower() in files.IMAGE_FOLDERS,
            )
            for image in found
        }
        best = max(fit.values())
        return [image for image in found if fit[image] == best]

    def _by_tail(self, depth: int) -> dict[Key, list[str]]:
        if depth not in self._tables:
            table = self._tables[depth] = defaultdict(list)
            for image, key in self._keys.items():
                table[key[-depth:]].append(image)
        return self._tables[depth]
