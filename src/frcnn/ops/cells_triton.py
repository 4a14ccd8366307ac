# mypy: disable-error-code="no-untyped-def"
"""`weighted_sums` and its gradient on a GPU. torch's embedding bag is ten times slower on so few taps."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_SUMS_A_PROGRAM = 8
_CHANNELS_A_PROGRAM = 128


@triton.jit
def _block(count, channels, SUMS: tl.constexpr, CHANNELS: tl.constexpr):
    """This program's sums [SUMS, 1] and channels [1, CHANNELS]."""
    sums = tl.program_id(0).to(tl.int64) * SUMS + tl.arange(0, SUMS)[:, None]
    lanes = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    return sums, lanes, (sums < count) & (lanes < channels)


@triton.jit
def gather_kernel(
    table,
    rows,
    weights,
    results,
    count,
    channels,
    TAPS: tl.constexpr,
    SUMS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    sums, lanes, inside = _block(count, channels, SUMS, CHANNELS)
    total = tl.zeros([SUMS, CHANNELS], tl.float32)
    for tap in tl.static_range(TAPS):
        row = tl.load(rows + sums * TAPS + tap, mask=sums < count, other=0).to(tl.int64)
        weight = tl.load(weights + sums * TAPS + tap, mask=sums < count, other=0)
        total += weight * tl.load(table + row * channels + lanes, mask=inside, other=0).to(tl.float32)
    tl.store(results + sums * channels + lanes, total, mask=inside)


@triton.jit
def scatter_kernel(
    table,
    rows,
    weights,
    terms,
    count,
    channels,
    TAPS: tl.constexpr,
    SUMS: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    sums, lanes, inside = _block(count, channels, SUMS, CHANNELS)
    term = tl.load(terms + sums * channels + lanes, mask=inside, other=0).to(tl.float32)
    for tap in tl.static_range(TAPS):
        row = tl.load(rows + sums * TAPS + tap, mask=sums < count, other=0).to(tl.int64)
        weight = tl.load(weights + sums * TAPS + tap, mask=sums < count, other=0)
        tl.atomic_add(
            table + row * channels + lanes, weight * term, mask=inside & (weight != 0), sem="relaxed"
        )


def gather_on_device(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    sums = table.new_empty(len(rows), table.shape[1])
    _launch(gather_kernel, table.contiguous(), rows, weights, sums)
    return sums


def scatter_on_device(terms: Tensor, rows: Tensor, weights: Tensor, length: int) -> Tensor:
    table = terms.new_zeros(length, terms.shape[1], dtype=torch.float32)  # many small terms meet in a row
    _launch(scatter_kernel, table, rows, weights, terms.contiguous())
    return table.to(terms.dtype)


def _launch(kernel, table: Tensor, rows: Tensor, weights: Tensor, sums: Tensor) -> None:
    count, channels = sums.shape
    grid = triton.cdiv(count, _SUMS_A_PROGRAM), triton.cdiv(channels, _CHANNELS_A_PROGRAM)
    sizes = {"TAPS": rows.shape[1], "SUMS": _SUMS_A_PROGRAM, "CHANNELS": _CHANNELS_A_PROGRAM}
    with torch.cuda.device_of(table):
        kernel[grid](table, rows.contiguous(), weights.contiguous(), sums, count, channels, **sizes)
