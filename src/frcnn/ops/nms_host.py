"""`nms` in host memory, with no device to wait for. It compares as few pairs as it can."""

import numpy as np
import torch
import torchvision
from torch import Tensor

from frcnn.ops.boxes import iou
from frcnn.ops.close_pairs import close_pairs
from frcnn.utils.arrays import Floats, Ints

# A crowd of small boxes is quicker to settle by its close pairs, though each of those costs far more.
_MANY = 1500
_COST_OF_A_CLOSE_PAIR = 100


def nms_on_host(
    boxes: Tensor, scores: Tensor, valid: Tensor, groups: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    places = np.zeros((len(boxes), limit), np.int64)
    kept = np.zeros((len(boxes), limit), bool)
    images = zip(*(part.detach().numpy() for part in (boxes, scores, valid, groups)), strict=True)
    for row, (own_boxes, own_scores, own_valid, own_groups) in enumerate(images):
        order = np.flatnonzero(own_valid)
        order = order[np.argsort(-own_scores[order], kind="stable")]
        found = _first_survivors(order, own_boxes, own_groups, threshold, limit)
        places[row, : len(found)] = found
        kept[row, : len(found)] = True
    return torch.from_numpy(places), torch.from_numpy(kept)


def _first_survivors(order: Ints, boxes: Floats, groups: Ints, threshold: float, limit: int) -> Ints:
    """The cost is quadratic, and later boxes never affect earlier ones, so `order` is read in parts."""
    found = order[:0]
    seen = 0
    more = 2 * limit
    while len(found) < limit and seen < len(order):
        tried = np.concatenate([found, order[seen : seen + more]])
        before = len(found)
        survives = np.zeros(len(tried), bool)
        for group in np.unique(groups[tried]):
            members = np.flatnonzero(groups[tried] == group)
            survives[members[_survivors(boxes[tried[members]], threshold)]] = True
        found = tried[survives]
        seen = seen + more
        needed = (limit - len(found)) * more / max(len(found) - before, 1)  # at the latest rate
        more = int(np.clip(1.25 * needed, limit / 4 + 1, 4 * limit))
    return found[:limit]


def _survivors(boxes: Floats, threshold: float) -> Ints:
    """Of boxes [N, 4] of one group, best first."""
    count = len(boxes)
    tensor = torch.from_numpy(boxes)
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
