"""Which detection found which object, as COCO decides it at IoU 0.5; and precision and recall from that."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from frcnn.datasets.dataset import Sample
from frcnn.detections import Detections
from frcnn.metrics.overlaps import Boxes, overlaps_of
from frcnn.utils.arrays import Bools, Doubles, Floats, Ints
from frcnn.utils.boxes import Pairs, pair_off

HIT_IOU = 0.5
CONFIDENCES = np.arange(1, 200) / 200
# A default outside these would rest on a handful of odd scores.
_USABLE_CONFIDENCES = (0.05, 0.95)


class Tally(NamedTuple):
    """Counts that broadcast against each other."""

    hits: Ints
    detections: Ints
    objects: Ints

    @property
    def precision(self) -> Doubles:
        """NaN without detections."""
        return self.hits / np.where(self.detections, self.detections, np.nan)

    @property
    def recall(self) -> Doubles:
        """NaN without objects."""
        return self.hits / np.where(self.objects, self.objects, np.nan)

    @property
    def f1(self) -> Doubles:
        return 2 * self.hits / np.maximum(self.detections + self.objects, 1)

    def overall(self) -> Tally:
        return Tally(*(part.sum(0) for part in self))

    def of_class(self, label: int) -> Tally:
        return Tally(*(part[label] for part in self))

    @property
    def usable_f1(self) -> Doubles:
        """Of a tally at `CONFIDENCES`, and 0 at those that make no default."""
        low, high = _USABLE_CONFIDENCES
        return self.f1 * ((low <= CONFIDENCES) & (high >= CONFIDENCES))

    def best_confidence(self) -> float:
        """Where F1 is highest; the middle one, if several tie."""
        best = CONFIDENCES[self.usable_f1 == self.usable_f1.max()]
        return float(best[len(best) // 2])


@dataclass(frozen=True)
class Matching:
    class_count: int
    objects: Boxes
    detections: Boxes
    scores: Floats  # [D]
    found: Ints  # [D]: the object that each detection found, or -1
    near: Pairs  # detections and counted objects of any class, from NEAR_IOU on; best detection first

    def tally(self, confidences: Doubles) -> Tally:
        """Each class at each of the ascending confidences: [K, C]."""
        passed = np.searchsorted(confidences.astype(np.float32), self.scores, "right")

        def count(mask: Bools) -> Ints:
            table = np.zeros((self.class_count, len(confidences) + 1), np.int64)
            np.add.at(table, (self.detections.labels[mask], passed[mask]), 1)
            return table[:, ::-1].cumsum(1)[:, -2::-1]

        objects = np.bincount(self.objects.labels[self.objects.counted], minlength=self.class_count)
        return Tally(count(self.found >= 0), count(self.detections.counted), objects[:, None])

    @cached_property
    def curves(self) -> Tally:
        return self.tally(CONFIDENCES)

    def best_confidence(self) -> float:
        """For all classes together."""
        return self.curves.overall().best_confidence()

    def shown(self, thresholds: Floats) -> Bools:
        """The detections [D] that count, and reach their class's threshold [K]."""
        return self.detections.counted & (self.scores >= thresholds[self.detections.labels])

    def at(self, thresholds: Floats) -> Tally:
        """Each class [K] at its own threshold."""
        shown = self.shown(thresholds)
        labels = self.detections.labels
        parts = labels[shown & (self.found >= 0)], labels[shown], self.objects.labels[self.objects.counted]
        return Tally(*(np.bincount(part, minlength=self.class_count) for part in parts))


def match(samples: list[Sample], found: list[Detections], class_count: int) -> Matching:
    overlaps = overlaps_of(samples, found)
    objects, _, detections, scores, pairs = overlaps
    alike = overlaps.of_one_class()
    reaching = alike.where(alike.iou >= HIT_IOU)
    plain = objects.counted[reaching.second]
    hits = pair_off(reaching.where(plain), len(scores))
    excused = np.zeros(len(scores), bool)
    excused[reaching.first[~plain]] = True
    detections = detections._replace(counted=(hits >= 0) | ~excused)
    near = pairs.where(objects.counted[pairs.second])
    return Matching(class_count, objects, detections, scores, hits, near)
