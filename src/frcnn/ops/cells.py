"""All cells of all maps as the rows of one table, so that one lookup serves a whole pyramid."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from frcnn.ops.triton_check import triton_works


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
    if table.is_mps:
        return F.embedding_bag(rows, table.float(), mode="sum", per_sample_weights=weights)
    return _gather(table, rows, weights)


# Operators of their own, so that torch.compile leaves the choice of a kernel to them.
@torch.library.custom_op("frcnn::gather", mutates_args=())
def _gather(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    if triton_works(table.device):
        from frcnn.ops.cells_triton import gather_on_device

        return gather_on_device(table, rows, weights)
    return F.embedding_bag(rows, table, mode="sum", per_sample_weights=weights.to(table.dtype))


@torch.library.custom_op("frcnn::scatter", mutates_args=())
def _scatter(terms: Tensor, rows: Tensor, weights: Tensor, length: int) -> Tensor:
    """The gradient of `_gather`: terms [M, C] -> [length, C]."""
    if triton_works(terms.device):
        from frcnn.ops.cells_triton import scatter_on_device

        return scatter_on_device(terms, rows, weights, length)
    # It is an embedding bag too. On a CPU, torch's own gradient is slower, and needs float32.
    by_row, order = rows.flatten().sort(stable=True)
    starts = torch.searchsorted(by_row, torch.arange(length, dtype=rows.dtype, device=rows.device))
    readers = order // rows.shape[1]
    weights = weights.to(terms.dtype).flatten().gather(0, order)
    return F.embedding_bag(readers, terms.contiguous(), starts, mode="sum", per_sample_weights=weights)


def _keep_for_backward(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
    table, rows, weights = inputs
    ctx.save_for_backward(rows, weights)
    ctx.length = len(table)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
    return _scatter(gradient, *ctx.saved_tensors, ctx.length), None, None


_gather.register_autograd(_backward, setup_context=_keep_for_backward)
_gather.register_fake(lambda table, rows, weights: table.new_empty(rows.shape[0], table.shape[1]))
_scatter.register_fake(lambda terms, rows, weights, length: terms.new_empty(length, terms.shape[1]))
