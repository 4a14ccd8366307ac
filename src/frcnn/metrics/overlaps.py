"""A split's objects and detections, and the few pairs of them that overlap. Matching starts from these."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets.dataset import Kind, Sample
from frcnn.detections import Detections
from frcnn.utils.arrays import Bools, Doubles, Floats, Ints
from frcnn.utils.boxes import Pairs, box_areas, touching

NEAR_IOU = 0.1


class Boxes(NamedTuple):
    """The objects or the detections of a whole split, image after image."""

    images: Ints  # [N]: positions among the samples
    boxes: Floats  # [N, 4]
    labels: Ints
    areas: Doubles
    counted: Bools  # false for a crowd or a difficult object, and for a detection on one


class Overlaps(NamedTuple):
    objects: Boxes
    kinds: NDArray[np.uint8]  # [G]: each object's `Kind`
    detections: Boxes
    scores: Floats  # [D]
    # Detections and objects of any class, from NEAR_IOU on: by score, and then the closest object first.
    # As in COCO, the IoU with a crowd is the share of the detection that lies in it.
    pairs: Pairs

    def of_one_class(self) -> Pairs:
        pairs = self.pairs
        return pairs.where(self.detections.labels[pairs.first] == self.objects.labels[pairs.second])


def overlaps_of(samples: list[Sample], found: list[Detections]) -> Overlaps:
    kinds = np.concatenate([sample.kinds for sample in samples])
    areas = np.concatenate([sample.areas for sample in samples]).astype(float)
    objects = _joined(samples)._replace(areas=areas, counted=kinds == Kind.PLAIN)
    scores = np.concatenate([own.scores for own in found])
    first_rows = [np.cumsum([0, *(len(part.boxes) for part in parts)]) for parts in (found, samples)]
    by_image = []
    for sample, own, first_detection, first_object in zip(samples, found, *first_rows, strict=False):
        pairs = touching(own.boxes, sample.boxes)
        iou = np.where(sample.kinds[pairs.second] == Kind.CROWD, pairs.inside, pairs.iou)
        pairs = Pairs(pairs.first + first_detection, pairs.second + first_object, iou, pairs.inside)
        by_image.append(pairs.where(iou >= NEAR_IOU))
    pairs = Pairs(*map(np.concatenate, zip(*by_image, strict=True)))
    # Of two objects that are equally close, COCO takes the later.
    order = np.lexsort((-pairs.second, -pairs.iou, pairs.first, -scores[pairs.first]))
    return Overlaps(objects, kinds, _joined(found), scores, pairs.where(order))


def _joined(parts: list[Sample] | list[Detections]) -> Boxes:
    images = np.repeat(np.arange(len(parts)), [len(part.boxes) for part in parts])
    boxes = np.concatenate([part.boxes for part in parts])
    labels = np.concatenate([part.labels for part in parts])
    return Boxes(images, boxes, labels, box_areas(boxes), np.ones(len(boxes), bool))
