"""Decides which labelled object, if any, each anchor or proposal should learn."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.ops.anchors import AnchorGrid
from frcnn.ops.boxes import area, intersection, iou

# Objects are matched in blocks of about this many object-candidate pairs: on a GPU to bound memory, and on
# a CPU to stay in its cache.
PAIRS_PER_BLOCK = {"cpu": 1 << 20, "other": 1 << 24}


class Targets(NamedTuple):
    """The labels of B images, padded to G rows. A row is an object, an ignored region or padding."""

    boxes: Tensor  # [B, G, 4]
    labels: Tensor  # [B, G] int64, 0..K-1
    valid: Tensor  # [B, G] bool: an object
    ignored: Tensor  # [B, G] bool: a crowd or a difficult object, which is not background either

    def without_padding_values(self) -> Targets:
        """Zeroes what padding holds: a NaN there would survive any later multiplication by a mask."""
        boxes = torch.where((self.valid | self.ignored)[..., None], self.boxes, 0)
        return self._replace(boxes=boxes, labels=torch.where(self.valid, self.labels, 0))


class Overlaps(NamedTuple):
    """How N candidates lie against the labelled boxes. All are [B, N]."""

    iou: Tensor  # with the object that it overlaps most
    in_ignored: Tensor  # bool: it lies mostly inside ignored regions
    is_best: Tensor  # bool: some object that it touches has no better anchor

    def positive(self, least_iou: float) -> Tensor:
        return self.is_best | (self.iou >= least_iou)

    def negative(self, below_iou: float) -> Tensor:
        return ~self.is_best & ~self.in_ignored & (self.iou < below_iou)


def match_boxes(candidates: Tensor, targets: Targets) -> tuple[Overlaps, Tensor]:
    """For candidates [B, N, 4]: their overlaps, and the row [B, N] of the object that each overlaps most."""
    best_iou = candidates.new_zeros(candidates.shape[:2])
    rows = torch.zeros_like(best_iou, dtype=torch.int64)
    covered = torch.zeros_like(best_iou)
    for block in _blocks(targets, candidates.shape[1]):
        boxes, _, valid, ignored = (part[:, None, block] for part in targets)
        shared = intersection(candidates[:, :, None], boxes)  # [B, N, block]
        block_iou, block_rows = (iou(candidates[:, :, None], boxes, shared) * valid).max(2)
        rows = torch.where(block_iou > best_iou, block_rows + block.start, rows)
        best_iou = torch.maximum(best_iou, block_iou)
        covered = covered + (shared * ignored).sum(2)
    return Overlaps(best_iou, covered > area(candidates) / 2, torch.zeros_like(rows, dtype=torch.bool)), rows


def match_anchors(grids: Sequence[AnchorGrid], targets: Targets) -> Overlaps:
    """The overlaps of every anchor, grid after grid, in the order of `AnchorGrid.boxes`.

    What an anchor shares with an object is its column's width times its row's height. And IoU rises with
    `fit`, that area over the sum of the two areas. So a pair costs one product, where IoU costs a dozen.
    """
    factors = []
    for grid in grids:
        widths = _shared_lengths(grid.xs, grid.shapes[:, 0], targets.boxes[..., ::2])  # [B, A, G, X]
        heights = _shared_lengths(grid.ys, grid.shapes[:, 1], targets.boxes[..., 1::2])  # [B, A, G, Y]
        areas = grid.shapes.prod(1)[:, None, None]
        row_fits = heights * targets.valid[:, None, :, None] / (areas + area(targets.boxes)[:, None, :, None])
        row_cover = heights * targets.ignored[:, None, :, None] / areas
        shape_fits = row_fits.amax(3, keepdim=True) * widths.amax(3, keepdim=True)  # [B, A, G, 1]
        factors.append((widths, row_fits, row_cover, shape_fits))
    top_fit = torch.cat([shape_fits for *_, shape_fits in factors], 1).amax(1, keepdim=True)

    by_grid = []
    for widths, row_fits, row_cover, shape_fits in factors:
        fit = widths.new_zeros(())
        for block in _blocks(targets, widths.shape[1] * widths.shape[3] * row_fits.shape[3]):
            pairs = row_fits[:, :, block, :, None] * widths[:, :, block, None, :]
            fit = torch.maximum(fit, pairs.amax(2))  # [B, A, Y, X]
        best_rows = _nearly_top(row_fits, row_fits.amax(3, keepdim=True)) & _nearly_top(shape_fits, top_fit)
        best_columns = _nearly_top(widths, widths.amax(3, keepdim=True))
        with torch.autocast(fit.device.type, enabled=False):  # these products sum over the objects
            covered = row_cover.mT @ widths
            best = best_rows.mT.float() @ best_columns.float()
        by_grid.append(torch.stack([fit, covered, best]).permute(0, 1, 3, 4, 2).flatten(2))
    fit, covered, best = torch.cat(by_grid, 2)
    return Overlaps(fit / (1 - fit), covered > 0.5, best > 0)


def _shared_lengths(centres: Tensor, lengths: Tensor, spans: Tensor) -> Tensor:
    """Along one axis: the cells [X], the anchors [A] and the objects' ends [B, G, 2] -> [B, A, G, X]."""
    half = lengths[:, None, None] / 2
    start, end = spans[:, None].split(1, -1)
    return (torch.minimum(centres + half, end) - torch.maximum(centres - half, start)).clamp(min=0)


def _nearly_top(values: Tensor, top: Tensor) -> Tensor:
    """Anchors that all hold an object whole are equally good, whatever rounding says."""
    return (values >= top * (1 - 1e-5)) & (top > 0)


def _blocks(targets: Targets, candidates: int) -> Iterator[slice]:
    batch, objects = targets.valid.shape
    rows = max(1, PAIRS_PER_BLOCK["cpu" if targets.valid.is_cpu else "other"] // max(1, batch * candidates))
    return (slice(start, start + rows) for start in range(0, objects, rows))
