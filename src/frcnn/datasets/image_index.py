"""Finds the image that a label file or a list means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from urllib.parse import unquote

from frcnn.datasets import files
from frcnn.datasets.problems import Fault, Problem
from frcnn.datasets.split_folders import SplitFolders

Key = tuple[str, ...]

# `frcnn label` joins folders to a name with it, where the name alone is ambiguous. Label Studio puts a hash
# before it.
FOLDER_JOINER = "__"
_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8}__)?[0-9a-f]{8}-")


def folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def path_in_url(url: str) -> str:
    """The file that a labelling tool serves there."""
    _, is_local, path = url.partition("?d=")
    return unquote(path if is_local else url.partition("?")[0])


def original_stem(image: str) -> str:
    """Without the hash that Label Studio puts before an upload's name. A date there stays."""
    stem = files.stem_of(image)
    return stem if stem[:8].isdecimal() else _UPLOAD_PREFIX.sub("", stem)


def _as_uploaded(stem: str) -> str:
    """A web tool stores an upload without its spaces and punctuation."""
    return re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))


@lru_cache(maxsize=4096)
def _folder_key(folder: str) -> Key:
    """Without words like `images` and `labels`, so that an image and its label file get the same key."""
    generic = files.IMAGE_FOLDERS | files.LABEL_FOLDERS | {"", "."}
    return tuple(part for part in folded(folder).split(os.sep) if part not in generic)


def telling_folders(image: str) -> list[str]:
    """Those of its folders that tell it from another image of its name."""
    return [part for part in files.folder_of(image).split(os.sep)[1:] if _folder_key(part)]


def _key(path: str) -> Key:
    return (*_folder_key(path.rpartition(os.sep)[0]), _stem_key(files.name_of(path)))


def _stem_key(name: str) -> str:
    """Without any image suffix: `a`, `a.jpg` and `a.jpg.png` may each be a label file's name for an image."""
    while files.is_image(name):
        name = name.rpartition(".")[0]
    return folded(name)


class ImageIndex:
    def __init__(self, images: list[str], root: str, others: Sequence[str] = ()) -> None:
        self.images = images
        self.root = root
        self.folders = SplitFolders(root, [*images, *others])
        self.contested: set[str] = set()  # images that one name could not tell apart
        self._keys = {image: _key(image) for image in images}
        self._tables: dict[int, dict[Key, list[str]]] = {}

    def has_stem_of(self, label_file: str) -> bool:
        return self._undisguised(files.stem_of(label_file)) is not None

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
        name = self._undisguised(name) or ""
        key = _key(os.path.normpath(os.path.join(files.folder_of(source), name)))
        found = self._by_tail(1).get(key[-1:], [])
        if len(found) > 1:
            # Look where the name points; failing that, for the longest end of it that some image has.
            longest = min(len(_key(name)), len(key))
            tails = [key, *(key[-depth:] for depth in range(longest, 0, -1))]
            found = next(images for tail in tails if (images := self._by_tail(len(tail)).get(tail)))
        split = self.folders.split_of(source)
        found = [image for image in found if not split or self.folders.split_of(image) in (split, None)]
        if len(found) < 2:
            return found

        split = files.named_split(files.stem_of(source)) or split
        fit = {
            image: (
                self.folders.split_of(image) == split,
                files.name_of(image) == files.name_of(name),
                files.stem_of(image) == files.name_of(name),
                files.shared_depth(image, source),
                files.name_of(files.folder_of(image)).lower() in files.IMAGE_FOLDERS,
            )
            for image in found
        }
        best = max(fit.values())
        return [image for image in found if fit[image] == best]

    def _undisguised(self, name: str) -> str | None:
        """`name` without what a tool has added to it, or None if no image has that stem."""
        known = self._by_tail(1)
        name = files.native(name)
        if (_stem_key(files.name_of(name)),) in known:
            return name
        decoded = files.native(path_in_url(name))
        bare = _UPLOAD_PREFIX.sub("", files.name_of(decoded))
        for guess in (decoded, bare, bare.replace(FOLDER_JOINER, os.sep)):
            stem = _stem_key(files.name_of(guess))
            if (stem,) in known:
                return guess
            if len(originals := self._uploaded_stems.get(stem, ())) == 1:
                return os.path.join(guess.rpartition(os.sep)[0], *originals)
        return None

    @cached_property
    def _uploaded_stems(self) -> dict[str, set[str]]:
        stems = defaultdict(set)
        for (stem,) in self._by_tail(1):
            stems[_as_uploaded(stem)].add(stem)
        return stems

    def _by_tail(self, depth: int) -> dict[Key, list[str]]:
        if depth not in self._tables:
            table = self._tables[depth] = defaultdict(list)
            for image, key in self._keys.items():
                table[key[-depth:]].append(image)
        return self._tables[depth]
