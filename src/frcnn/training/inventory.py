"""Enough of a dataset to tell later what changed in it. Moving or copying it is no change."""

import os
import zlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from frcnn.console import counted
from frcnn.data.dataset import Sample

_SAMPLED_BYTES = 4096  # from the middle of each image: reading a large set whole would take minutes
_NAMES_SHOWN = 3
_ASPECTS = ("other pixels in", "other labels in", "another split for")


class Inventory(NamedTuple):
    classes: list[str]
    images: list[tuple[str, int, int, str]]  # the file's name, checksums of it and its labels, and its split

    @classmethod
    def of(cls, classes: list[str], **splits: list[Sample]) -> "Inventory":
        return cls(classes, [(*_entry(sample), split) for split, own in splits.items() for sample in own])

    def changes_since(self, old: "Inventory") -> list[str]:
        if self.classes != old.classes:
            return [f"the classes were {old.classes}, and are {self.classes}"]
        before, now = old._by_name(), self._by_name()
        kinds = {
            "added:": [name for name in now if len(now[name]) > len(before.get(name, []))],
            "removed:": [name for name in before if len(now.get(name, [])) < len(before[name])],
        }
        same = [name for name in now if len(now[name]) == len(before.get(name, []))]
        for column, aspect in enumerate(_ASPECTS):
            # Any other change also deals a held-out split anew, which is not worth a mention.
            if aspect != _ASPECTS[-1] or not any(kinds.values()):
                kinds[aspect] = [n for n in same if _column(now[n], column) != _column(before[n], column)]
        return [f"{kind} {named(names)}" for kind, names in kinds.items() if names]

    def _by_name(self) -> dict[str, list[list[object]]]:
        entries: dict[str, list[list[object]]] = defaultdict(list)
        for name, *aspects in self.images:
            entries[name].append([*aspects])
        return entries


def named(images: list[str], shown: int = _NAMES_SHOWN) -> str:
    """`5 images (a, b, c, ...)`."""
    return f"{counted(len(images), 'image')} ({', '.join(images[:shown] + ['...'] * (len(images) > shown))})"


def _column(entries: list[list[object]], column: int) -> list[object]:
    return [entry[column] for entry in entries]


def _entry(sample: Sample) -> tuple[str, int, int]:
    with open(sample.image, "rb", buffering=0) as file:
        length = file.seek(0, os.SEEK_END)
        file.seek(max(0, length - _SAMPLED_BYTES) // 2)
        pixels = zlib.crc32(file.read(_SAMPLED_BYTES), length)
    labels = np.column_stack([(10 * sample.boxes).round(), sample.labels, sample.kinds]).astype("<i4")
    return os.path.basename(sample.image), pixels, zlib.crc32(labels.tobytes())
