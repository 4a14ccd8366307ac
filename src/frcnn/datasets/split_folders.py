"""Which split a file's folders name. A folder called `train` or `test_tube` may be a class's."""

import os
from collections import defaultdict
from collections.abc import Iterable

from frcnn.datasets import files

_GENERIC = files.IMAGE_FOLDERS | files.LABEL_FOLDERS


class SplitFolders:
    def __init__(self, root: str, paths: Iterable[str], classes: Iterable[str] = ()) -> None:
        """`paths` are the dataset's files."""
        self.root = root
        self._classes = {_spelling(name) for name in classes}
        self._children: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for folder in set(map(files.folder_of, paths)):
            parts = self._parts(folder)
            for depth, part in enumerate(parts):
                if part.lower() not in _GENERIC:
                    self._children[parts[:depth]].add(part)
        self._known: dict[str, str | None] = {}

    def split_of(self, path: str) -> str | None:
        folder = files.folder_of(path)
        if folder not in self._known:
            self._known[folder] = self._decide(self._parts(folder))
        return self._known[folder]

    def _parts(self, folder: str) -> tuple[str, ...]:
        is_inside = (folder + os.sep).startswith(os.path.join(self.root, ""))
        return tuple(filter(None, folder.removeprefix(self.root).split(os.sep))) if is_inside else ()

    def _decide(self, parts: tuple[str, ...]) -> str | None:
        """A level of splits alone decides; else the outermost with several; else the last word."""
        only_splits = []
        several_splits = []
        lone = []
        for depth, part in enumerate(parts):
            split = files.named_split(part)
            if split is None:
                continue
            siblings = self._children[parts[:depth]] - {part}
            others = {files.named_split(own) for own in siblings if _spelling(own) not in self._classes}
            if not others - {split, None}:
                lone += [] if _spelling(part) in self._classes else [split]
            elif all(map(files.named_split, siblings)):
                only_splits.append(split)
            else:
                several_splits.append(split)
        return next(iter([*reversed(only_splits), *several_splits, *reversed(lone)]), None)


def _spelling(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
