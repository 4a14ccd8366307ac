"""Merges the detections of overlapping tiles, so that each object comes out once and whole."""

from collections.abc import Sequence

import numpy as np
import torch

from frcnn.images.tiling import Level, Window
from frcnn.inference.streaming import Found
from frcnn.metrics.evaluation import Trace
from frcnn.ops.nms import nms
from frcnn.utils.arrays import Floats, Ints

# A box this near a tile's edge, in the network's pixels, is probably of an object that the edge cuts.
EDGE = 3
# Two tiles place one object's centre a little apart, so their cores overlap by this share of the object.
CORE_SLACK = 0.15


def owned(found: Found, window: Window, level: Level, image: tuple[int, int]) -> Found:
    """The detections that this tile answers for."""
    low, high = found.boxes[:, :2], found.boxes[:, 2:]
    (start, end), (core_start, core_end) = np.reshape([window.box, window.core], (2, 2, 2))
    edge = EDGE / level.scale
    cut = ((low < start + edge) & (start > 0)) | ((high > end - edge) & (end < np.subtract(image, 0.5)))
    centres = (low + high) / 2
    slack = CORE_SLACK * (high - low)
    central = (centres + slack >= core_start) & (centres - slack <= core_end)
    long_sides = (high - low).max(1)
    keep = (central & ~cut).all(1) & (long_sides >= level.smallest) & (long_sides <= level.largest)
    return Found(found.boxes[keep], found.scores[keep], found.labels[keep], found.trace)


def merged(parts: Sequence[Found], nms_iou: float) -> Found:
    """One image's detections, best first."""
    *columns, traces = zip(*parts, strict=True)
    boxes, scores, labels = map(np.concatenate, columns)
    places = _survivors(boxes, scores, labels, nms_iou)
    trace = Trace(*map(np.concatenate, zip(*traces, strict=True))) if traces[0] else None
    return Found(boxes[places], scores[places], labels[places], trace)


def _survivors(boxes: Floats, scores: Floats, labels: Ints, nms_iou: float) -> Ints:
    batch = [torch.from_numpy(part)[None] for part in (boxes, scores, labels)]
    valid = torch.ones(1, len(boxes), dtype=torch.bool)
    places, kept = nms(batch[0], batch[1], valid, nms_iou, limit=len(boxes), groups=batch[2])
    return places[kept].numpy()
