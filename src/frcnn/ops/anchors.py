"""Anchors laid over a feature map."""

import torch
from torch import Tensor


def anchor_grid(
    shapes: Tensor, image: tuple[int, int], cells: tuple[int, int], offset: float = 0.5
) -> Tensor:
    """Puts `shapes` [A, 2] on every cell, row by row: [cells * A, 4]. All pairs are width and height."""
    xs, ys = (
        (torch.arange(count, device=shapes.device) + offset) * (side // count)
        for side, count in zip(image, cells, strict=True)
    )
    centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)[:, :, None]
    return torch.cat([centres - shapes / 2, centres + shapes / 2], -1).flatten(0, 2)
