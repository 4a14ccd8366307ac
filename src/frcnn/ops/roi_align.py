"""RoIAlign over a whole pyramid and batch in one call.

Every cell of every map is a row of one table. An output bin averages 2x2 bilinear samples, so it is a
weighted sum of 16 rows, which is what an embedding bag computes.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from frcnn.ops.boxes import area
from frcnn.ops.cells import cell_table, weighted_sums

_SAMPLES = 2  # per bin and axis
_FPN_SIDE_IN_CELLS = 14  # the FPN paper pools a box of 224 px from stride 16


def pyramid_level(boxes: Tensor, strides: Sequence[int]) -> Tensor:
    """[..., 4] -> [...] int64: the index of the map that each box is pooled from."""
    areas = area(boxes)
    level = torch.zeros_like(areas, dtype=torch.int64)
    for stride in strides[1:]:
        level = level + (areas >= (_FPN_SIDE_IN_CELLS * stride) ** 2)
    return level


def roi_align(
    maps: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, bins: int, aligned: bool = True
) -> Tensor:
    """maps: [B, C, H, W] each, finest first; boxes [B, R, 4] -> [B, R, bins, bins, C].

    Equals torchvision's with `sampling_ratio=2`.
    """
    batch, count = boxes.shape[:2]
    table = cell_table(maps)

    level = pyramid_level(boxes, strides)[..., None, None]

    def per_box(values: Sequence[int]) -> Tensor:  # [B, R, 1, 1]; a lookup tensor would be a copy to wait for
        return torch.stack([(level == place) * value for place, value in enumerate(values)]).sum(0)

    heights = [m.shape[2] for m in maps]
    widths = [m.shape[3] for m in maps]
    starts = [sum(m.shape[2] * m.shape[3] for m in maps[:place]) for place in range(len(maps))]
    image_start = torch.arange(batch, device=boxes.device).view(-1, 1, 1, 1) * table.shape[1]
    width = per_box(widths)

    x1, y1, x2, y2 = (boxes[..., None] / per_box(strides) - 0.5 * aligned).split(1, dim=2)
    if not aligned:  # that older form also takes at least one cell
        x2 = torch.maximum(x2, x1 + 1)
        y2 = torch.maximum(y2, y1 + 1)
    columns, column_weights = _taps(x1, x2, width, bins)
    rows, row_weights = _taps(y1, y2, per_box(heights), bins)
    row_starts = image_start + per_box(starts) + rows * width
    cells = _crossed(torch.add, row_starts.int(), columns.int())
    weights = _crossed(torch.mul, row_weights, column_weights)

    taps = (2 * _SAMPLES) ** 2
    pooled = weighted_sums(table.flatten(0, 1), cells.reshape(-1, taps), weights.reshape(-1, taps))
    return pooled.view(batch, count, bins, bins, -1)


def _crossed(join: Callable[[Tensor, Tensor], Tensor], rows: Tensor, columns: Tensor) -> Tensor:
    """[B, R, bins, 4] twice -> [B, R, bins, bins, 4 * 4]. A last dimension of 16 vectorises; 4 would not."""
    taps = rows.shape[-1]
    return join(rows.repeat_interleave(taps, -1)[:, :, :, None], columns.repeat(1, 1, 1, taps)[:, :, None])


def _taps(start: Tensor, end: Tensor, size: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """The four cells that a bin reads along one axis, and their weights: [B, R, 1, 1] -> [B, R, bins, 4]."""
    samples = bins * _SAMPLES
    steps = (torch.arange(samples, device=start.device).view(bins, _SAMPLES) + 0.5) / samples
    position = start + (end - start) * steps
    inside = (position >= -1) & (position <= size)
    position = torch.minimum(torch.where(inside, position, 0).clamp(min=0), size - 1)
    low = position.long()
    fraction = position - low
    cells = torch.cat([low, torch.minimum(low + 1, size - 1)], -1)
    return cells, torch.cat([(1 - fraction) * inside, fraction * inside], -1) / _SAMPLES
