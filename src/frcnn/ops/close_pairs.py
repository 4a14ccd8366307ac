"""Finds the few pairs among many boxes that can overlap much, without trying every pair."""

import numpy as np

from frcnn.utils.arrays import Floats, Ints


def close_pairs(boxes: Floats, least_iou: float, most: int) -> tuple[Ints, Ints] | None:
    """Pairs of rows that include all with an IoU above `least_iou`, or None if that takes over `most`.

    Such boxes' top left corners are close, in units of either's size. Corners are sorted into horizontal
    bands, and each box looks rightwards along the bands within its reach.
    """
    if least_iou < 1e-3:  # a box of any height could then be close enough
        return None
    x, y, right, bottom = (boxes.astype(float) - np.tile(boxes[:, :2].min(0), 2)).T
    slack = 1.001 - least_iou
    across, down = slack * (right - x), slack * (bottom - y)
    band = max(float(np.median(down)), 1e-3)
    length = right.max() * 2 + 1
    first, last = (np.clip(end, 0, y.max()) // band for end in (y - down / least_iou, y + down))
    if (last - first).sum() > most:
        return None

    keys = y // band * length + x
    order = keys.argsort()
    keys = keys[order]
    lookers, bands = _ranges(first.astype(np.int64), last.astype(np.int64) + 1)
    starts = bands * length + x[lookers]
    low, high = keys.searchsorted(starts), keys.searchsorted(starts + across[lookers], "right")
    if (high - low).sum() > most:
        return None
    looks, seen = _ranges(low, high)
    return lookers[looks], order[seen]


def _ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The members of all these ranges: which range each is from, and its value."""
    lengths = stops - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    return owners, np.arange(len(owners)) + (stops - lengths.cumsum())[owners]
