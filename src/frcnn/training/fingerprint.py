"""Enough of a dataset to tell later what changed in it. Moving or copying it is no change."""

import os
import zlib
from collections import defaultdict, deque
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
    role: str  # train, val or unused


class DatasetFingerprint(NamedTuple):
    classes: list[str]
    images: list[tuple[str, int, int, str]]  # each as an `_Entry`

    @classmethod
    def of(cls, classes: list[str], **splits: list[Sample]) -> DatasetFingerprint:
        return cls(classes, [_entry(sample, split) for split, own in splits.items() for sample in own])

    def roles_of(self, **splits: list[Sample]) -> list[tuple[str, Sample]]:
        """Each sample with the role that it had. One that is new takes its split's name."""
        roles: dict[tuple[str, int], deque[str]] = defaultdict(deque)
        for entry in map(_Entry._make, self.images):
            roles[entry.name, entry.pixels].append(entry.role)
        result = []
        for split, samples in splits.items():
            for sample in samples:
                known = roles[os.path.basename(sample.image), sampled_checksum(sample.image)]
                result.append((known.popleft() if known else split, sample))
        return result

    def changes_since(self, old: DatasetFingerprint) -> list[str]:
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
