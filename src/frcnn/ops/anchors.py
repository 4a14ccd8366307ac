"""Anchors laid over a feature map."""

from typing import NamedTuple

import torch
from torch import Tensor


class AnchorGrid(NamedTuple):
    """A shapes on each of X by Y cells. An anchor's column gives its x, and its row its y."""

    shapes: Tensor  # [A, 2]: width and height
    xs: Tensor  # [X]: the columns' centres
    ys: Tensor  # [Y]

    def boxes(self) -> Tensor:
        """[Y * X * A, 4], row by row."""
        centres = torch.stack(torch.meshgrid(self.xs, self.ys, indexing="xy"), -1)[:, :, None]
        return torch.cat([centres - self.shapes / 2, centres + self.shapes / 2], -1).flatten(0, 2)


def anchor_grid(
    shapes: Tensor, image: tuple[int, int], cells: tuple[int, int], offset: float = 0.5
) -> AnchorGrid:
    """Puts `shapes` [A, 2] on every cell. All pairs are width and height."""
    xs, ys = (
        (torch.arange(count, device=shapes.device) + offset) * (side // count)
        for side, count in zip(image, cells, strict=True)
    )
    return AnchorGrid(shapes, xs, ys)
