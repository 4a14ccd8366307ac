"""Box voting: each result becomes the mean of its class's candidates that lie close to it."""

import torch
from torch import Tensor

from frcnn.model.predictions import Candidates
from frcnn.ops.boxes import intersection, iou, put, take

# A model for crowds has thousands of results. Taken in blocks, they need little memory.
_RESULTS_A_BLOCK = 128


def voted(boxes: Tensor, labels: Tensor, kept: Tensor, candidates: Candidates, least_iou: float) -> Tensor:
    """boxes [B, D, 4]; labels and kept [B, D] -> boxes [B, D, 4]."""
    may_read_values = boxes.is_cpu and not torch.compiler.is_compiling()
    if may_read_values and boxes.shape[1] > _RESULTS_A_BLOCK:
        return _band_by_band(boxes, labels, kept, candidates, least_iou)
    blocks = zip(boxes.split(_RESULTS_A_BLOCK, 1), labels.split(_RESULTS_A_BLOCK, 1), strict=True)
    return torch.cat([_means(*block, candidates, least_iou) for block in blocks], 1)


def _band_by_band(
    boxes: Tensor, labels: Tensor, kept: Tensor, candidates: Candidates, least_iou: float
) -> Tensor:
    """Each block is a horizontal band of the image, which few candidates touch."""
    from_the_top = torch.where(kept, boxes[..., 1], torch.inf).argsort(1)
    for band in from_the_top[:, : max(1, int(kept.sum(1).max()))].split(_RESULTS_A_BLOCK, 1):
        own = take(boxes, band)
        unused = ~take(kept, band)[..., None]
        top_left = own[..., :2].masked_fill(unused, torch.inf).amin(1)
        bottom_right = own[..., 2:].masked_fill(unused, 0).amax(1)
        hull = torch.cat([top_left, bottom_right], 1)[:, None, None]
        touches = (intersection(hull, candidates.boxes) > 0).any(2)  # [B, R]
        places = touches.float().topk(int(touches.sum(1).max())).indices
        near = Candidates(*(take(part, places) for part in candidates))
        boxes = put(boxes, band, _means(own, take(labels, band), near, least_iou))
    return boxes


def _means(boxes: Tensor, labels: Tensor, candidates: Candidates, least_iou: float) -> Tensor:
    voters = candidates.boxes.transpose(1, 2)  # [B, K or 1, R, 4]
    if voters.shape[1] > 1:
        voters = take(voters, labels)  # [B, D, R, 4]
    scores = candidates.scores * candidates.proposed[..., None]
    close = iou(boxes[:, :, None], voters) >= least_iou  # [B, D, R]
    weights = close * take(scores.square().mT, labels)
    total = weights.sum(2, keepdim=True)
    # Not a matrix product, which autocast and other runtimes would round to half precision.
    sums = torch.stack([(weights * side).sum(2) for side in voters.unbind(3)], 2)
    return torch.where(total > 1e-20, sums / total, boxes)
