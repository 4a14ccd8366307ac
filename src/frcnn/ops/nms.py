"""Exact greedy non-maximum suppression, batched, with a fixed-shape result."""

from functools import cache

import torch
import torchvision
from torch import Tensor

from frcnn.console import log
from frcnn.errors import first_line
from frcnn.ops.boxes import take


def nms(
    boxes: Tensor, scores: Tensor, valid: Tensor, threshold: float, limit: int, groups: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Keeps each box, best first, unless a kept box of its group overlaps it by more than `threshold`.

    boxes [B, N, 4]; scores, valid and groups [B, N]. Returns the indices of the first `limit` boxes kept
    and a mask of the places that hold one, both [B, limit]. Of tied scores the earlier box goes first.
    """
    order = torch.where(valid, scores, -torch.inf).argsort(dim=1, descending=True, stable=True)
    groups = torch.zeros_like(order) if groups is None else groups.gather(1, order)
    places, kept = _nms_sorted(take(boxes, order), groups, valid.sum(1), threshold, limit)
    return order.gather(1, places), kept


@cache
def triton_works(device: torch.device) -> bool:
    """Found by trying: it takes Triton, a C compiler, Python's headers and a GPU that Triton supports."""
    if device.type != "cuda":
        return False
    try:
        from frcnn.ops.nms_triton import nms_on_device

        ones = torch.ones(1, 2, dtype=torch.int64, device=device)
        nms_on_device(torch.zeros(1, 2, 4, device=device), ones, ones.sum(1), 0.5, 2)
    except Exception as error:
        log.info(
            f"Triton cannot run here, so NMS runs on the host and nothing is compiled: {first_line(error)}"
        )
        return False
    return True


# An operator of its own, so that torch.compile sees one node with fixed shapes.
@torch.library.custom_op("frcnn::nms_sorted", mutates_args=())
def _nms_sorted(
    boxes: Tensor, groups: Tensor, counts: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    if triton_works(boxes.device):
        from frcnn.ops.nms_triton import nms_on_device

        return nms_on_device(boxes, groups, counts, threshold, limit)
    places, kept = _nms_on_host(boxes.cpu(), groups.cpu(), counts.cpu(), threshold, limit)
    return places.to(boxes.device), kept.to(boxes.device)


@_nms_sorted.register_fake
def _(boxes: Tensor, groups: Tensor, counts: Tensor, threshold: float, limit: int) -> tuple[Tensor, Tensor]:
    return counts.new_empty(len(boxes), limit), counts.new_empty(len(boxes), limit, dtype=torch.bool)


def _nms_on_host(
    boxes: Tensor, groups: Tensor, counts: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    """torchvision's kernel on each row. In host memory there is no device to wait for."""
    # Groups are moved apart so that they cannot overlap; in float64 that rounds nothing that matters.
    apart = boxes.double() + groups[..., None] * 2.0**20
    ranks = -torch.arange(boxes.shape[1], dtype=torch.float64)
    places = torch.zeros(len(boxes), limit, dtype=torch.int64)
    kept = torch.zeros(len(boxes), limit, dtype=torch.bool)
    for row, count in enumerate(counts.tolist()):
        # The cost is quadratic, and later boxes never affect earlier ones: look only as far as needed.
        depth = 2 * limit
        while True:
            depth = min(depth, count)
            found = torchvision.ops.nms(apart[row, :depth], ranks[:depth], threshold)[:limit]
            if len(found) == limit or depth == count:
                break
            depth *= 3
        places[row, : len(found)] = found
        kept[row, : len(found)] = True
    return places, kept
