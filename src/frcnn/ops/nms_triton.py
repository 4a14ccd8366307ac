# mypy: disable-error-code="no-untyped-def"
"""The GPU kernel behind `nms`. torchvision's returns a list of unknown length, so the host must wait."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def greedy_kernel(boxes, groups, counts, places, kept, length, threshold, limit, SLOTS: tl.constexpr):
    """One program an image. It holds the boxes kept so far, and tries each candidate against them all."""
    image = tl.program_id(0)
    count = tl.load(counts + image)
    slot = tl.arange(0, SLOTS)
    # An empty slot is a box without area, which suppresses nothing.
    left = tl.zeros([SLOTS], tl.float32)
    top = tl.zeros([SLOTS], tl.float32)
    right = tl.zeros([SLOTS], tl.float32)
    bottom = tl.zeros([SLOTS], tl.float32)
    slot_group = tl.zeros([SLOTS], tl.int32)
    slot_place = tl.zeros([SLOTS], tl.int32)
    place = tl.zeros([], tl.int32)
    filled = tl.zeros([], tl.int32)
    while (place < count) & (filled < limit):
        row = image * length + place
        x1 = tl.load(boxes + 4 * row)
        y1 = tl.load(boxes + 4 * row + 1)
        x2 = tl.load(boxes + 4 * row + 2)
        y2 = tl.load(boxes + 4 * row + 3)
        group = tl.load(groups + row).to(tl.int32)
        width = tl.maximum(tl.minimum(right, x2) - tl.maximum(left, x1), 0.0)
        height = tl.maximum(tl.minimum(bottom, y2) - tl.maximum(top, y1), 0.0)
        shared = width * height
        union = (right - left) * (bottom - top) + (x2 - x1) * (y2 - y1) - shared
        suppresses = (shared > threshold * union) & (slot_group == group)
        survives = tl.max(suppresses.to(tl.int32), axis=0) == 0
        write = (slot == filled) & survives
        left = tl.where(write, x1, left)
        top = tl.where(write, y1, top)
        right = tl.where(write, x2, right)
        bottom = tl.where(write, y2, bottom)
        slot_group = tl.where(write, group, slot_group)
        slot_place = tl.where(write, place, slot_place)
        filled += survives.to(tl.int32)
        place += 1
    tl.store(places + image * limit + slot, slot_place.to(tl.int64), mask=slot < limit)
    tl.store(kept + image * limit + slot, slot < filled, mask=slot < limit)


def nms_on_device(
    boxes: Tensor, groups: Tensor, counts: Tensor, threshold: float, limit: int
) -> tuple[Tensor, Tensor]:
    """boxes [B, N, 4] and groups [B, N], best first, of which `counts` [B] are real."""
    batch, length = groups.shape
    places = counts.new_empty(batch, limit)
    kept = counts.new_empty(batch, limit, dtype=torch.bool)
    slots = max(32, triton.next_power_of_2(limit))
    with torch.cuda.device_of(boxes):
        greedy_kernel[(batch,)](
            *(boxes.contiguous(), groups.contiguous(), counts, places, kept, length, threshold, limit),
            SLOTS=slots,
            num_warps=min(16, max(1, slots // 256)),
        )
    return places, kept
