"""Exact greedy non-maximum suppression, batched, with a fixed-shape result."""

import torch
from torch import Tensor

from frcnn.ops.nms_host import nms_on_host
from frcnn.ops.triton_check import triton_works


def nms(
    boxes: Tensor, scores: Tensor, valid: Tensor, threshold: float, limit: int, groups: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Keeps each box, best first, unless a kept box of its group overlaps it by more than `threshold`.

    boxes [B, N, 4]; scores, valid and groups [B, N]. Returns the indices of the first `limit` boxes kept
    and a mask of the places that hold one, both [B, limit]. Of tied scores the earlier box goes first.
    """
    groups = torch.zeros_like(valid, dtype=torch.int64) if groups is None else groups
    return _nms(boxes, scores, valid, groups, threshold, limit)


# An operator of its own, so that torch.compile sees one node with fixed shapes.
@torch.library.custom_op("frcnn::nms", mutates_args=())
def _nms(
    boxes: Tensor, scores: Tensor, valid: Tensor, groups: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    if triton_works(boxes.device):
        from frcnn.ops.nms_triton import nms_on_device

        return nms_on_device(boxes, scores, valid, groups, threshold, limit)
    places, kept = nms_on_host(boxes.cpu(), scores.cpu(), valid.cpu(), groups.cpu(), threshold, limit)
    return places.to(boxes.device), kept.to(boxes.device)


@_nms.register_fake
def _(
    boxes: Tensor, scores: Tensor, valid: Tensor, groups: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    return groups.new_empty(len(boxes), limit), valid.new_empty(len(boxes), limit)
