"""Joins the detections of overlapping tiles, so that each object comes out once and whole."""

from collections.abc import Sequence

import numpy as np
import torch

from frcnn.data.tiling import Level, Window
from frcnn.ops.nms import nms
from frcnn.structures import Floats, Found, Ints, Trace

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
    centres, slack = (low + high) / 2, CORE_SLACK * (high - low)
    central = (centres + slack >= core_start) & (centres - slack <= core_end)
    long_sides = (high - low).max(1)
    keep = (central & ~cut).all(1) & (long_sides >= level.smallest) & (long_sides <= level.largest)
    return Found(found.boxes[keep], found.scores[keep], found.labels[keep], found.trace)


def joined(parts: Sequence[Found], nms_iou: float) -> Found:
    """One image's detections, best first."""
    *columns, traces = zip(*parts, strict=True)
    boxes, scores, labels = map(np.concatenate, columns)
    places = _survivors(boxes, scores, labels, nms_iou)
    trace = Trace(*map(np.concatenate, zip(*traces, strict=True))) if traces[0] else None
    return Found(boxes[places], scores[places], labels[places], trace)


def _survivors(boxes: Floats, scores: Floats, labels: Ints, nms_iou: float) -> Ints:
    as_batch = [torch.from_numpy(part)[None] for part in (boxes, scores, np.ones(len(boxes), bool), labels)]
    places, kept = nms(as_batch[0], as_batch[1], as_batch[2], nms_iou, len(boxes), as_batch[3])
    return places[kept].numpy()
