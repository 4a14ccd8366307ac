# mypy: disable-error-code="no-untyped-def"
"""`nms` on a GPU. torchvision's kernel returns a list of unknown length, so the host must wait for it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from frcnn.ops.boxes import take

BLOCK = 64


@triton.jit
def _suppresses(boxes, groups, rivals, own, threshold):
    """[rivals, own] int32: 1 where the two are of one group and overlap too much."""
    a, b = boxes + 4 * rivals[:, None], boxes + 4 * own[None, :]
    ax1 = tl.load(a)
    ay1 = tl.load(a + 1)
    ax2 = tl.load(a + 2)
    ay2 = tl.load(a + 3)
    bx1 = tl.load(b)
    by1 = tl.load(b + 1)
    bx2 = tl.load(b + 2)
    by2 = tl.load(b + 3)
    width = tl.maximum(tl.minimum(ax2, bx2) - tl.maximum(ax1, bx1), 0.0)
    height = tl.maximum(tl.minimum(ay2, by2) - tl.maximum(ay1, by1), 0.0)
    shared = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared
    alike = tl.load(groups + rivals[:, None]) == tl.load(groups + own[None, :])
    return ((shared > threshold * union) & alike).to(tl.int32)


@triton.jit
def greedy_kernel(boxes, groups, counts, places, kept, length, threshold, limit, BLOCK: tl.constexpr):
    """One program an image. It settles its candidates, which come best first, a block at a time."""
    image = tl.program_id(0)
    count = tl.load(counts + image).to(tl.int32)
    boxes = boxes + 4 * image * length
    groups = groups + image * length
    places = places + image * limit
    kept = kept + image * limit
    lane = tl.arange(0, BLOCK)
    start = tl.zeros([], tl.int32)
    filled = tl.zeros([], tl.int32)
    while (start < count) & (filled < limit):
        own = tl.minimum(start + lane, count - 1)
        alive = (start + lane < count).to(tl.int32)
        tried = tl.zeros([], tl.int32)
        while tried < filled:
            # The best candidate is always kept, so it can stand in the unfilled slots.
            rivals = tl.load(places + tried + lane, mask=tried + lane < filled, other=0).to(tl.int32)
            alive *= 1 - tl.max(_suppresses(boxes, groups, rivals, own, threshold), axis=0)
            tried += BLOCK
        # Within the block, each sweep settles at least one more box; the fixed point is the greedy result.
        beats = tl.where(lane[:, None] < lane[None, :], _suppresses(boxes, groups, own, own, threshold), 0)
        survives = alive
        changes = tl.full([], 1, tl.int32)
        while changes > 0:
            swept = alive * (1 - tl.max(beats * survives[:, None], axis=0))
            changes = tl.sum(swept ^ survives, axis=0)
            survives = swept
        slots = filled + tl.cumsum(survives, axis=0) - 1
        written = (survives > 0) & (slots < limit)
        tl.store(places + slots, own.to(tl.int64), mask=written)
        tl.store(kept + slots, written, mask=written)
        tl.debug_barrier()  # the next block reads what this one wrote
        filled += tl.sum(survives, axis=0)
        start += BLOCK


def nms_on_device(
    boxes: Tensor, scores: Tensor, valid: Tensor, groups: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    batch, length = valid.shape
    order = torch.where(valid, scores, -torch.inf).argsort(dim=1, descending=True, stable=True)
    ranked = (take(part, order).contiguous() for part in (boxes, groups))
    places = order.new_zeros(batch, limit)
    kept = valid.new_zeros(batch, limit)
    with torch.cuda.device_of(boxes):
        greedy_kernel[(batch,)](
            *ranked, valid.sum(1), places, kept, length, threshold, limit, BLOCK=BLOCK, num_warps=8
        )
    return order.gather(1, places), kept
