"""The report's counts, by class and by size, and the CSV files that hold them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from frcnn.metrics.matching import Tally
from frcnn.metrics.overlaps import Boxes
from frcnn.metrics.scores import defined
from frcnn.report.report_data import ReportData
from frcnn.utils.arrays import Bools

# COCO's sides, in the original's pixels.
_SIZES = {"small": (0, 32), "medium": (32, 96), "large": (96, np.inf)}


class Row(NamedTuple):
    """Objects are found or missed; detections are found objects or false."""

    name: str
    objects: int
    found: int
    misses: list[int]  # in the order of `Miss`
    false_positives: list[int]  # in the order of `FalsePositive`

    @property
    def detections(self) -> int:
        return self.found + sum(self.false_positives)

    @property
    def precision(self) -> float | None:
        return defined(self._tally.precision)

    @property
    def recall(self) -> float | None:
        return defined(self._tally.recall)

    @property
    def _tally(self) -> Tally:
        return Tally(np.array(self.found), np.array(self.detections), np.array(self.objects))


class Counts(NamedTuple):
    total: Row
    by_class: list[Row]
    by_size: list[Row]


def size_groups(boxes: Boxes) -> dict[str, Bools]:
    sides = np.sqrt(boxes.areas.clip(min=0))
    return {name: boxes.counted & (sides >= low) & (sides < high) for name, (low, high) in _SIZES.items()}


def count(report: ReportData) -> Counts:
    matching = report.evaluation.matching
    diagnosis = report.diagnosis
    objects = matching.objects
    detections = matching.detections
    missed = diagnosis.missed

    def row(name: str, own_objects: Bools, own_detections: Bools) -> Row:
        own_objects = own_objects & objects.counted
        misses = [int((mask & own_objects).sum()) for mask in diagnosis.misses.values()]
        false_positives = [int((mask & own_detections).sum()) for mask in diagnosis.false_positives.values()]
        return Row(name, int(own_objects.sum()), int((own_objects & ~missed).sum()), misses, false_positives)

    names = report.evaluation.classes
    sizes = size_groups(detections)
    return Counts(
        row("all", objects.counted, detections.counted),
        [row(name, objects.labels == k, detections.labels == k) for k, name in enumerate(names)],
        [row(name, own, sizes[name]) for name, own in size_groups(objects).items()],
    )


def class_rows(report: ReportData, counts: Counts) -> Iterable[Sequence[Any]]:
    diagnosis = report.diagnosis
    kinds = [f"missed_{kind.name.lower()}" for kind in diagnosis.misses]
    kinds += [f"false_{kind.name.lower()}" for kind in diagnosis.false_positives]
    yield ["class", "objects", "found", "detections", "precision", "recall", "AP", "AP50", *kinds]
    for row, scores in zip(counts.by_class, report.scores.classes, strict=True):
        figures = (row.objects, row.found, row.detections, row.precision, row.recall, scores.AP, scores.AP50)
        yield [row.name, *figures, *row.misses, *row.false_positives]
