"""Whether an export finds what its original finds.

Runtimes round differently, and NMS then now and again prefers the other of two near-equal boxes. So each
detection looks for a twin, and nearly all must find one.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from frcnn.utils.arrays import Floats, Ints, Pixels
from frcnn.utils.boxes import touching

Objects = tuple[Floats, Floats, Ints]  # boxes [N, 4], scores and labels, best first


class Tolerance(NamedTuple):
    iou: float  # of twins, at least
    score: float  # between twins, at most
    share: float  # of all detections that have a twin, at least
    typical_iou: float  # the median, at least
    best: int  # of each image, so many detections are compared even if they are not confident


EXACT = Tolerance(iou=0.8, score=0.05, share=0.85, typical_iou=0.98, best=20)
ROUNDED = Tolerance(iou=0.7, score=0.2, share=0.85, typical_iou=0.93, best=0)  # bfloat16 or int8 layers
_FEWEST_FOR_A_SHARE = 10
_BEST_SCORES_OF_A_BLANK = 5


class Agreement(NamedTuple):
    images: int
    compared: int
    twinned: int
    fault: str | None


def compare(
    original: Iterable[Objects],
    exported: Iterable[Objects],
    images: Mapping[str, Pixels],
    confidence: float,
    tolerance: Tolerance,
) -> Agreement:
    """Of each side's detections in each image, down to a score of zero."""
    overlaps: list[Floats] = [np.zeros(0, np.float32)]
    faults = []
    for (name, pixels), ours, theirs in zip(images.items(), original, exported, strict=True):
        # In a blank image every place ties, so the boxes are arbitrary, and so is any one of their scores.
        blank = pixels.min() == pixels.max()
        count = _BEST_SCORES_OF_A_BLANK if blank else 1
        peaks = [float(found[1][:count].sum()) / count for found in (ours, theirs)]
        if not abs(peaks[0] - peaks[1]) <= tolerance.score:
            faults.append(f"on {name}, its top score is {peaks[1]:.3f} and not {peaks[0]:.3f}")
        if blank:
            continue
        own = np.concatenate(
            [_twins(*pair, confidence, tolerance) for pair in ((ours, theirs), (theirs, ours))]
        )
        if len(own) >= _FEWEST_FOR_A_SHARE and (own >= tolerance.iou).mean() < 0.5:
            faults.append(f"on {name}, most detections differ")
        overlaps.append(own)
    every = np.concatenate(overlaps)
    twinned = int((every >= tolerance.iou).sum())
    if len(every) - twinned > max((1 - tolerance.share) * len(every), 2):
        faults.append(f"only {twinned} of {len(every)} detections are found by both")
    typical = np.median(every[every >= tolerance.iou]) if twinned else 1
    if typical < tolerance.typical_iou:
        faults.append(f"its boxes overlap the original's by only {typical:.3f}")
    return Agreement(len(images), len(every), twinned, next(iter(faults), None))


def _twins(asking: Objects, offered: Objects, confidence: float, tolerance: Tolerance) -> Floats:
    """For each leading detection of `asking`, the best IoU of one in `offered` with its class and score."""
    count = max(tolerance.best, int((asking[1] >= confidence).sum()))
    boxes = asking[0][:count]
    scores = asking[1][:count]
    labels = asking[2][:count]
    pairs = touching(boxes, offered[0])
    alike = abs(scores[pairs.first] - offered[1][pairs.second]) <= tolerance.score
    pairs = pairs.where(alike & (labels[pairs.first] == offered[2][pairs.second]))
    best = np.zeros(len(boxes), np.float32)
    np.maximum.at(best, pairs.first, pairs.iou)
    return best
