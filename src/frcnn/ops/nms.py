"""Exact greedy non-maximum suppression, batched, with a fixed-shape result."""

from functools import cache

import torch
from torch import Tensor

from frcnn.errors import first_line
from frcnn.ops.nms_host import nms_on_host
from frcnn.utils.console import log


def nms(
    boxes: Tensor, scores: Tensor, valid: Tensor, threshold: float, limit: int, groups: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Keeps each box, best first, unless a kept box of its group overlaps it by more than `threshold`.

    boxes [B, N, 4]; scores, valid and groups [B, N]. Returns the indices of the first `limit` boxes kept
    and a mask of the places that hold one, both [B, limit]. Of tied scores the earlier box goes first.
    """
    groups = torch.zeros_like(valid, dtype=torch.int64) if groups is None else groups
    return _nms(boxes, scores, valid, groups, threshold, limit)


@cache
def triton_works(device: torch.device) -> bool:
    """Found by trying: it takes Triton, a C compiler, Python's headers and a GPU that Triton supports."""
    if device.type != "cuda":
        return False
    try:
        from frcnn.ops.nms_triton import nms_on_device

        # A chain of boxes, of which every other one survives.
        left = torch.arange(400.0, device=device)[None]
        boxes = torch.stack([left, 0 * left, left + 4, 0 * left + 4], -1)
        places, kept = nms_on_device(boxes, -left, left >= 0, 0 * left.long(), 0.5, 256)
        if places[kept].tolist() != list(range(0, 400, 2)):
            raise RuntimeError("its NMS kernel gives a wrong result")
    except Exception as error:
        log.info(
            f"Triton cannot run here, so NMS runs on the host and nothing is compiled: {first_line(error)}"
        )
        return False
    return True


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
