"""All cells of all maps as the rows of one table, so that one lookup serves a whole pyramid."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def cell_table(maps: Sequence[Tensor]) -> Tensor:
    """[B, C, H, W] each -> [B, cells, C]: map after map, row by row."""
    return torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1)


def neighbours(maps: Sequence[Tensor]) -> Tensor:
    """[cells, 3, 3]: the table's rows around each cell, and its own; negative beyond a map's edge."""
    start = 0
    parts = []
    for level in maps:
        height, width = level.shape[2:]
        rows = torch.arange(start, start + height * width, device=level.device).view(height, width)
        parts.append(F.pad(rows, [1] * 4, value=-1).unfold(0, 3, 1).unfold(1, 3, 1).flatten(0, 1))
        start += height * width
    return torch.cat(parts)


def weighted_sums(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """table [N, C]; int32 rows and weights [M, taps] -> [M, C]. Only the table gets a gradient."""
    if table.is_cpu:
        return _HostSums.apply(table, rows, weights.to(table.dtype))
    return F.embedding_bag(rows, table.float(), mode="sum", per_sample_weights=weights)


class _HostSums(torch.autograd.Function):
    """An embedding bag whose gradient is one too. On a CPU, torch's own is slower, and needs float32."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights)
        ctx.length = len(table)
        return F.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows, weights = ctx.saved_tensors
        by_row, order = rows.flatten().sort(stable=True)
        starts = torch.searchsorted(by_row, torch.arange(ctx.length, dtype=rows.dtype))
        readers = order // rows.shape[1]
        weights = weights.flatten().gather(0, order)
        sums = F.embedding_bag(readers, gradient.contiguous(), starts, mode="sum", per_sample_weights=weights)
        return sums, None, None
