"""Pascal VOC's average precision.

The devkit counts pixels inclusively. The VOC reader has already widened boxes to match, so plain IoU is
the devkit's.
"""

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets.dataset import Kind, Sample
from frcnn.detections import Detections
from frcnn.utils.arrays import Bools
from frcnn.utils.boxes import touching


def evaluate(
    samples: list[Sample], found: list[Detections], class_count: int, iou: float
) -> NDArray[np.float64]:
    """[K, 2]: each class's 11-point and all-point AP; -1 for a class without objects."""
    outcomes = [_match(sample, detections, iou) for sample, detections in zip(samples, found, strict=True)]
    hits, counts = (np.concatenate(column) for column in zip(*outcomes, strict=True))
    order = np.argsort(-np.concatenate([detections.scores for detections in found]), kind="stable")
    order = order[counts[order]]
    hits = hits[order]
    labels = np.concatenate([detections.labels for detections in found])[order]
    return np.array(
        [
            _average_precisions(hits[labels == label], objects) if objects else (-1, -1)
            for label, objects in enumerate(count_objects(samples, class_count))
        ],
        float,
    )


def count_objects(samples: list[Sample], class_count: int) -> list[int]:
    """For each class, the objects that a model is expected to find."""
    labels = np.concatenate([sample.labels[sample.kinds == Kind.PLAIN] for sample in samples])
    return np.bincount(labels, minlength=class_count).tolist()


def _match(sample: Sample, detections: Detections, threshold: float) -> tuple[Bools, Bools]:
    """For each detection, best first: whether it is a hit, and whether it counts at all."""
    hits = np.zeros(len(detections), bool)
    pairs = touching(detections.boxes, sample.boxes)
    pairs = pairs.where(detections.labels[pairs.first] == sample.labels[pairs.second])
    crowd = sample.kinds[pairs.second] == Kind.CROWD
    excused = hits.copy()
    excused[pairs.first[crowd & (pairs.inside >= threshold)]] = True

    close = pairs.where(~crowd & (pairs.iou >= threshold))
    close = close.where(np.lexsort((close.second, -close.iou, close.first)))
    nearest = close.where(np.unique(close.first, return_index=True)[1])
    on_difficult = sample.kinds[nearest.second] == Kind.DIFFICULT
    excused[nearest.first[on_difficult]] = True
    claims = nearest.where(~on_difficult)
    hits[claims.first[np.unique(claims.second, return_index=True)[1]]] = True  # an object's first claim wins
    return hits, hits | ~excused


def _average_precisions(hits: Bools, objects: int) -> tuple[float, float]:
    found = hits.cumsum()
    precision = found / np.arange(1, len(hits) + 1)
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)  # the best at this recall or more
    # Published scores use these float thresholds, of which 0.3, 0.6 and 0.7 are a hair too high.
    eleven = envelope[np.searchsorted(found / objects, np.linspace(0, 1, 11))]
    return float(eleven.mean()), float(envelope[:-1][hits].sum() / objects)
