"""Box geometry. Leading dimensions broadcast; the last holds `x1 y1 x2 y2`."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

# Sides are at least this long wherever they divide, so a box without area gives finite values.
MIN_SIDE = 1e-2
_MAX_LOG_GROWTH = math.log(1000 / 16)


def area(boxes: Tensor) -> Tensor:
    """[..., 4] -> [...]"""
    x1, y1, x2, y2 = boxes.unbind(-1)
    return (x2 - x1) * (y2 - y1)


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """[..., 4], [..., 4] -> [...]: the shared area."""
    # Contiguous coordinates let the broadcast below run vectorised.
    ax1, ay1, ax2, ay2 = a.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = b.movedim(-1, 0).contiguous()
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)
    return width * height


def iou(a: Tensor, b: Tensor, shared: Tensor | None = None) -> Tensor:
    """[..., 4], [..., 4] -> [...]. Pass `shared` if their intersection is at hand."""
    shared = intersection(a, b) if shared is None else shared
    return shared / (area(a) + area(b) - shared).clamp(min=MIN_SIDE**2)


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Cuts boxes [B, N, 4] to their images, whose `sizes` [B, 2] are width and height."""
    return torch.minimum(boxes.clamp(min=0), sizes.repeat(1, 2)[:, None])


def has_area(boxes: Tensor) -> Tensor:
    """[..., 4] -> [...] bool. False for NaN."""
    return (boxes[..., 2:] - boxes[..., :2] >= MIN_SIDE).all(-1)


def take(values: Tensor, index: Tensor) -> Tensor:
    """Each image's rows at its own indices: [B, N, ...], [B, M] -> [B, M, ...]."""
    tail = values.shape[2:]
    return values.gather(1, index.reshape(*index.shape, *[1] * len(tail)).expand(-1, -1, *tail))


def put(values: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """The reverse of `take`: a copy of `values` [B, N, ...] with `rows` [B, M, ...] at `index` [B, M]."""
    return values.scatter(1, index.reshape(*index.shape, *[1] * (values.ndim - 2)).expand_as(rows), rows)


@dataclass(frozen=True)
class BoxCoder:
    """The paper's deltas: the centre's shift in units of the reference's size, and the log of the growth."""

    shift_weight: float
    growth_weight: float
    shifts_corner: bool = False  # the top left one, in place of the centre

    def encode(self, boxes: Tensor, references: Tensor) -> Tensor:
        """[..., 4], [..., 4] -> deltas [..., 4]"""
        point, size = self._point_and_size(boxes)
        reference_point, reference_size = self._point_and_size(references)
        shift = (point - reference_point) / reference_size
        growth = torch.log(size / reference_size)
        return torch.cat([shift * self.shift_weight, growth * self.growth_weight], -1)

    def decode(self, deltas: Tensor, references: Tensor) -> Tensor:
        """[..., 4], [..., 4] -> boxes [..., 4]"""
        reference_point, reference_size = self._point_and_size(references)
        point = reference_point + deltas[..., :2] / self.shift_weight * reference_size
        size = reference_size * torch.exp((deltas[..., 2:] / self.growth_weight).clamp(max=_MAX_LOG_GROWTH))
        return torch.cat(
            [point, point + size] if self.shifts_corner else [point - size / 2, point + size / 2], -1
        )

    def _point_and_size(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        corner = boxes[..., :2]
        size = boxes[..., 2:] - boxes[..., :2]
        return corner if self.shifts_corner else corner + size / 2, size.clamp(min=MIN_SIDE)
