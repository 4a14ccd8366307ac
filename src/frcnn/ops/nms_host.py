"""`nms` in host memory, with no device to wait for: torchvision's kernel, on as few boxes as can be."""

import numpy as np
import torch
import torchvision
from torch import Tensor

from frcnn.structures import Floats, Ints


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
            ranks = torch.arange(len(members), 0, -1, dtype=torch.float32)
            chosen = torchvision.ops.nms(torch.from_numpy(boxes[tried[members]]), ranks, threshold)
            survives[members[chosen.numpy()]] = True
        found, seen = tried[survives], seen + more
        needed = (limit - len(found)) * more / max(len(found) - before, 1)  # at the latest rate
        more = int(np.clip(1.25 * needed, limit / 4 + 1, 4 * limit))
    return found[:limit]
