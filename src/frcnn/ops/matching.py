"""Decides which labelled object, if any, each anchor or proposal should learn."""

from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.ops.boxes import area, intersection, iou

# Objects are matched in blocks of about this many object-candidate pairs, to bound memory.
PAIRS_PER_BLOCK = 1 << 24


class Truth(NamedTuple):
    """The labels of B images, padded to G rows. A row is an object, an ignored region or padding."""

    boxes: Tensor  # [B, G, 4]
    labels: Tensor  # [B, G] int64, 0..K-1
    valid: Tensor  # [B, G] bool: an object
    ignored: Tensor  # [B, G] bool: a crowd or a difficult object, which is not background either

    def without_padding_values(self) -> "Truth":
        """Zeroes what padding holds: a NaN there would survive any later multiplication by a mask."""
        boxes = torch.where((self.valid | self.ignored)[..., None], self.boxes, 0)
        return self._replace(boxes=boxes, labels=torch.where(self.valid, self.labels, 0))


class Matches(NamedTuple):
    rows: Tensor  # [B, N] int64: the row of the truth to learn; meaningful where positive
    positive: Tensor  # [B, N] bool
    negative: Tensor  # [B, N] bool; a candidate may be neither


def match(
    candidates: Tensor, truth: Truth, positive_iou: float, negative_iou: float, *, keep_best: bool = False
) -> Matches:
    """Matches candidates [B or 1, N, 4] to the objects that they overlap most.

    With `keep_best`, an object's best candidates are positive however low their IoU, if above zero.
    A candidate that lies mostly inside an ignored region is never negative.
    """
    batch, objects = truth.valid.shape
    count = candidates.shape[1]
    best_iou = candidates.new_zeros(batch, count)
    rows = torch.zeros_like(best_iou, dtype=torch.int64)
    in_ignored = torch.zeros_like(best_iou)
    kept = torch.zeros_like(best_iou, dtype=torch.bool)

    block = max(1, PAIRS_PER_BLOCK // (batch * count))
    for start in range(0, objects, block):
        boxes, _, valid, ignored = (part[:, start : start + block, None] for part in truth)
        shared = intersection(boxes, candidates[:, None])  # [B, block, N]
        ious = iou(boxes, candidates[:, None], shared) * valid
        block_iou, block_rows = ious.max(1)
        rows = torch.where(block_iou > best_iou, block_rows + start, rows)
        best_iou = torch.maximum(best_iou, block_iou)
        in_ignored = torch.maximum(in_ignored, (shared * ignored).amax(1))
        if keep_best:
            top = ious.amax(2, keepdim=True)
            kept = kept | ((ious == top) & (top > 0)).any(1)

    positive = kept | (best_iou >= positive_iou)
    negative = ~positive & (best_iou < negative_iou) & (in_ignored <= area(candidates) / 2)
    return Matches(rows, positive, negative)
