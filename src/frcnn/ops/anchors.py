"""Anchors laid over a feature map."""

import torch
from torch import Tensor


def anchor_grid(shapes: Tensor, stride: int, rows: int, columns: int) -> Tensor:
    """Centres `shapes` [A, 2] (width, height) on every cell: [rows * columns * A, 4], row by row."""
    xs = (torch.arange(columns, device=shapes.device) + 0.5) * stride
    ys = (torch.arange(rows, device=shapes.device) + 0.5) * stride
    centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)[:, :, None]
    return torch.cat([centres - shapes / 2, centres + shapes / 2], -1).flatten(0, 2)
