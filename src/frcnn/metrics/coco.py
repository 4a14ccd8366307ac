"""COCO's metrics. pycocotools and its ports fill a table for each image, which takes gigabytes for crowds."""

from typing import NamedTuple

import numpy as np

from frcnn.datasets.dataset import Kind
from frcnn.metrics.overlaps import Boxes, Overlaps
from frcnn.utils.arrays import Bools, Doubles, Ints
from frcnn.utils.boxes import pair_off

IOUS = np.linspace(0.5, 0.95, 10)
ANY_AREA = (0, 1e10)
_SMALL_MEDIUM_LARGE = [(0, 32**2), (32**2, 96**2), (96**2, 1e10)]
_RECALLS = np.linspace(0, 1, 101)
_DETECTIONS_FOR_RECALL = (1, 10, 100)


class CocoScores(NamedTuple):
    """-1 marks a class and size without objects."""

    ap: Doubles  # [10 IoUs, K, 4 sizes]: all, small, medium and large
    recall: dict[int, Doubles]  # for each number of detections: [10 IoUs, K], all sizes
    max_detections: int


class Ranking(NamedTuple):
    """One class's detections that count, best first."""

    rows: Ints  # among the split's detections
    hits: Bools


class Ranker:
    """Judges the detections by COCO's rules, at any IoU."""

    def __init__(self, overlaps: Overlaps, class_count: int) -> None:
        self.objects = overlaps.objects
        self.detections = overlaps.detections
        by_score = np.argsort(-overlaps.scores, kind="stable")
        # Each detection's place among those of its image and class.
        self.places = _places(self.detections, class_count, by_score)
        # COCO stops at 100 detections of a class in an image, which would cap the score of a denser set.
        densest = int(np.bincount(self.objects.images * class_count + self.objects.labels, minlength=1).max())
        self.limit = 100 if densest <= 100 else 2 * densest

        by_score = by_score[self.places[by_score] < self.limit]
        labels = self.detections.labels[by_score]
        self._by_class = [by_score[labels == label] for label in range(class_count)]
        pairs = overlaps.of_one_class()
        self._pairs = pairs.where(self.places[pairs.first] < self.limit)
        self._is_crowd = overlaps.kinds == Kind.CROWD

    def wanted(self, areas: tuple[float, float]) -> Bools:
        """The objects [G] that count."""
        return self.objects.counted & _within(self.objects, areas)

    def rankings(self, iou: float, areas: tuple[float, float]) -> list[Ranking]:
        """For each class."""
        count = len(self.places)
        pairs = self._pairs.where(self._pairs.iou >= iou)
        wanted = self.wanted(areas)[pairs.second]
        hits = pair_off(pairs.where(wanted), count) >= 0

        # An ignored object excuses one of the other detections, and a crowd any number.
        others = pairs.where(~wanted & ~hits[pairs.first])
        own_copy = len(self._is_crowd) + np.arange(len(others.second))
        others = others._replace(second=np.where(self._is_crowd[others.second], own_copy, others.second))
        excused = pair_off(others, count) >= 0
        counted = hits | (~excused & _within(self.detections, areas))
        kept = (rows[counted[rows]] for rows in self._by_class)
        return [Ranking(rows, hits[rows]) for rows in kept]


def evaluate(overlaps: Overlaps, class_count: int) -> CocoScores:
    ranker = Ranker(overlaps, class_count)
    ap = np.full((len(IOUS), class_count, 4), -1.0)
    recall: dict[int, Doubles] = {
        count: np.full((len(IOUS), class_count), -1.0) for count in _DETECTIONS_FOR_RECALL
    }
    for size, areas in enumerate([ANY_AREA, *_SMALL_MEDIUM_LARGE]):
        objects = np.bincount(overlaps.objects.labels[ranker.wanted(areas)], minlength=class_count)
        for step, iou in enumerate(IOUS if objects.any() else []):
            rankings = ranker.rankings(iou, areas)
            for label in np.flatnonzero(objects):
                rows, hits = rankings[label]
                ap[step, label, size] = average_precision(hits, np.ones(len(hits)), objects[label])
                for count in recall if areas == ANY_AREA else []:
                    recall[count][step, label] = (ranker.places[rows[hits]] < count).sum() / objects[label]
    return CocoScores(ap, recall, ranker.limit)


def average_precision(hits: Bools, weights: Doubles, objects: float) -> float:
    """Of detections, best first, of which each counts `weights` times."""
    found = weights[hits].cumsum()
    precision = found / np.maximum(weights.cumsum()[hits], 1)
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return float(envelope[np.searchsorted(found / objects, _RECALLS)].sum()) / len(_RECALLS)


def _within(boxes: Boxes, areas: tuple[float, float]) -> Bools:
    return (boxes.areas >= areas[0]) & (boxes.areas <= areas[1])


def _places(detections: Boxes, class_count: int, by_score: Ints) -> Ints:
    groups = detections.images * class_count + detections.labels
    order = by_score[np.argsort(groups[by_score], kind="stable")]
    places = np.empty_like(order)
    places[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places
