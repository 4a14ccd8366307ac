"""The feature pyramid: coarse, meaningful maps are added into the finer ones."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn


class Pyramid(nn.Module):
    def __init__(self, in_channels: Sequence[int], channels: int) -> None:
        super().__init__()
        # Backbones differ a hundredfold in the scale of their maps; the norm lets one rate suit them all.
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, channels, 1, bias=False), nn.BatchNorm2d(channels))
            for count in in_channels
        )
        self.smooth = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in in_channels)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """[B, any, h, w] -> [B, C, h, w] for each map, finest first."""
        merged = [lateral(level) for lateral, level in zip(self.lateral, maps, strict=True)]
        for finer in reversed(range(len(merged) - 1)):
            merged[finer] = merged[finer] + F.interpolate(merged[finer + 1], scale_factor=2.0)
        return [smooth(level) for smooth, level in zip(self.smooth, merged, strict=True)]
