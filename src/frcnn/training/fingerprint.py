"""Enough of a dataset to tell later what changed in it. Moving or copying it is no change."""

import os
import zlib
from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from frcnn.datasets.dataset import Sample
from frcnn.datasets.identity import sampled_checksum
from frcnn.utils.console import listed_images


class _Entry(NamedTuple):
    name: str  # of the file; several images may share it
    pixels: int  # a checksum
    labels: int  # another
    split: str


class DatasetFingerprint(NamedTuple):
    classes: list[str]
    images: list[tuple[str, int, int, str]]  # each as an `_Entry`

    @classmethod
    def of(cls, classes: list[str], **splits: list[Sample]) -> "DatasetFingerprint":
        return cls(classes, [_entry(sample, split) for split, own in splits.items() for sample in own])

    def changes_since(self, old: "DatasetFingerprint") -> list[str]:
        if self.classes != old.classes:
            return [f"the classes were {old.classes}, and are {self.classes}"]
        before = old._by_name()
        now = self._by_name()

        def differing(field: str) -> list[str]:
            value = attrgetter(field)
            kept = (name for name in now if len(now[name]) == len(before.get(name, [])))
            return [name for name in kept if list(map(value, now[name])) != list(map(value, before[name]))]

        changes = {
            "added:": [name for name in now if len(now[name]) > len(before.get(name, []))],
            "removed:": [name for name in before if len(now.get(name, [])) < len(before[name])],
            "other pixels in": differing("pixels"),
            "other labels in": differing("labels"),
        }
        # Any other change also deals a held-out split anew, which is not worth a mention.
        if not any(changes.values()):
            changes["another split for"] = differing("split")
        return [f"{change} {listed_images(names)}" for change, names in changes.items() if names]

    def _by_name(self) -> dict[str, list[_Entry]]:
        entries = defaultdict(list)
        for entry in map(_Entry._make, self.images):
            entries[entry.name].append(entry)
        return entries


def _entry(sample: Sample, split: str) -> _Entry:
    labels = np.column_stack([(10 * sample.boxes).round(), sample.labels, sample.kinds]).astype("<i4")
    name = os.path.basename(sample.image)
    return _Entry(name, sampled_checksum(sample.image), zlib.crc32(labels.tobytes()), split)
