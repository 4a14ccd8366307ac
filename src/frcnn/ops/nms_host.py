"""`nms` in host memory, with no device to wait for. It compares as few pairs as it can."""

import numpy as np
import torch
import torchvision
from torch import Tensor

from frcnn.ops.boxes import iou
from frcnn.ops.close_pairs import close_pairs
from frcnn.structures import Floats, Ints

# A crowd of small boxes is quicker to settle by its close pairs, though each of those costs far more.
_MANY, _COST_OF_A_CLOSE_PAIR = 1500, 100


def nms_on_host(
    boxes: Tensor, scores: Tensor, valid: Tensor, groups: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    places, kept = np.zeros((len(boxes), limit), np.int64), np.zeros((len(boxes), limit), bool)
    images = zip(*(part.detach().numpy() for part in (boxes, scores, valid, groups)), strict=True)
    for row, (own_boxes, own_scores, own_valid, own_groups) in enumerate(images):
        order = np.flatnonzero(own_valid)
        order = order[np.argsort(-own_scores[order], kind="stable")]
        found = _first_survivors(order, own_boxes, own_groups, threshold, limit)
        places[row, : len(found)], kept[row, : len(found)] = found, True
    return torch.from_numpy(places), torch.from_numpy(kept)


def _first_survivors(order: Ints, boxes: Floats, groups: Ints, threshold: float, limit: int) -> Ints:
    """The cost is quadratic, and later boxes never affect earlier ones, so `order` is read in parts."""
    found, seen, more = order[:0], 0, 2 * limit
    while len(found) < limit and seen < len(order):
        tried, before = np.concatenate([found, order[seen : seen + more]]), len(found)
        survives = np.zeros(len(tried), bool)
        for group in np.unique(groups[tried]):
            members = np.flatnonzero(groups[tried] == group)
            survives[members[_survivors(boxes[tried[members]], threshold)]] = True
        found, seen = tried[survives], seen + more
        needed = (limit - len(found)) * more / max(len(found) - before, 1)  # at the latest rate
        more = int(np.clip(1.25 * needed, limit / 4 + 1, 4 * limit))
    return found[:limit]


def _survivors(boxes: Floats, threshold: float) -> Ints:
    """Of boxes [N, 4] of one group, best first."""
    count, tensor = len(boxes), torch.from_numpy(boxes)
    pairs = close_pairs(boxes, threshold, count**2 // _COST_OF_A_CLOSE_PAIR) if count > _MANY else None
    if pairs is None:
        return torchvision.ops.nms(tensor, torch.arange(count, 0, -1.0), threshold).numpy()
    better, worse = np.minimum(*pairs), np.maximum(*pairs)
    clash = (better != worse) & (iou(tensor[better], tensor[worse]) > threshold).numpy()
    better, worse = better[clash], worse[clash]
    survives = np.ones(count, bool)
    while True:  # each sweep settles at least one more box, and the fixed point is the greedy result
        swept = np.bincount(worse[survives[better]], minlength=count) == 0
        if np.array_equal(swept, survives):
            return np.flatnonzero(survives)
        survives = swept
