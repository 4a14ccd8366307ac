"""Pascal VOC's average precision.

The devkit counts pixels inclusively. The VOC reader has already widened boxes to match, so plain IoU is
the devkit's.
"""

import numpy as np
from numpy.typing import NDArray

from frcnn.data.dataset import Kind, Sample
from frcnn.structures import Bools, Detections


def evaluate(
    samples: list[Sample], found: list[Detections], class_count: int, iou: float
) -> NDArray[np.float64]:
    """[K, 2]: each class's 11-point and all-point AP; -1 for a class without objects."""
    outcomes = [_match(sample, detections, iou) for sample, detections in zip(samples, found, strict=True)]
    hits, counts = (np.concatenate(column) for column in zip(*outcomes, strict=True))
    order = np.argsort(-np.concatenate([detections.scores for detections in found]), kind="stable")
    order = order[counts[order]]
    hits, labels = hits[order], np.concatenate([detections.labels for detections in found])[order]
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
    if not len(sample.boxes) or not len(detections):
        return hits, ~hits
    ours, theirs = detections.boxes[:, None].astype(float), sample.boxes.astype(float)
    sides = np.minimum(ours[..., 2:], theirs[:, 2:]) - np.maximum(ours[..., :2], theirs[:, :2])
    shared = sides.clip(min=0).prod(-1) * (detections.labels[:, None] == sample.labels)
    own, other = ((boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (ours, theirs))
    crowd = sample.kinds == Kind.CROWD
    ious = shared / np.maximum(own + other - shared, 1e-12) * ~crowd

    nearest, close = ious.argmax(1), ious.max(1) >= threshold
    on_difficult = close & (sample.kinds[nearest] == Kind.DIFFICULT)
    claims = np.flatnonzero(close & ~on_difficult)
    hits[claims[np.unique(nearest[claims], return_index=True)[1]]] = True  # an object's first claim wins
    in_crowd = (crowd & (shared > 0) & (shared >= threshold * own)).any(1)
    return hits, hits | ~(on_difficult | in_crowd)


def _average_precisions(hits: Bools, objects: int) -> tuple[float, float]:
    found = hits.cumsum()
    precision = found / np.arange(1, len(hits) + 1)
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)  # the best at this recall or more
    # Published scores use these float thresholds, of which 0.3, 0.6 and 0.7 are a hair too high.
    eleven = envelope[np.searchsorted(found / objects, np.linspace(0, 1, 11))]
    return float(eleven.mean()), float(envelope[:-1][hits].sum() / objects)
