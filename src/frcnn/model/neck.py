"""Between the backbone and the two stages: maps of any width become maps of C channels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.model.spec import ModelSpec


def build_neck(in_channels: Sequence[int], spec: ModelSpec) -> nn.Module:
    if spec.neck == "pyramid":
        return Pyramid(in_channels, spec)
    return Joined(in_channels) if spec.neck == "joined" else nn.Identity()


def convolution(in_channels: int, channels: int, size: int, norm: bool) -> nn.Sequential:
    layer = nn.Conv2d(in_channels, channels, size, padding=size // 2, bias=not norm)
    return nn.Sequential(layer, nn.BatchNorm2d(channels)) if norm else nn.Sequential(layer)


class Pyramid(nn.Module):
    """The feature pyramid: coarse, meaningful maps are added into the finer ones."""

    def __init__(self, in_channels: Sequence[int], spec: ModelSpec) -> None:
        super().__init__()
        channels = spec.channels
        norms = spec.pyramid_norms
        # Backbones differ a hundredfold in the scale of their maps; batch norm evens that out.
        self.lateral = nn.ModuleList(
            convolution(count, channels, 1, norms != "none") for count in in_channels
        )
        self.smooth = nn.ModuleList(convolution(channels, channels, 3, norms == "all") for _ in in_channels)

    def forward(self, maps: Sequence[Tensor], additions: Sequence[Tensor] = ()) -> list[Tensor]:
        """[B, any, h, w] -> [B, C, h, w] for each map, finest first. `additions` are [B, C, any, any]."""
        merged = [lateral(level) for lateral, level in zip(self.lateral, maps, strict=True)]
        for place, addition in enumerate(additions):
            merged[place] = merged[place] + F.interpolate(addition, merged[place].shape[2:], mode="bilinear")
        for finer in reversed(range(len(merged) - 1)):
            merged[finer] = merged[finer] + F.interpolate(merged[finer + 1], merged[finer].shape[2:])
        return [smooth(level) for smooth, level in zip(self.smooth, merged, strict=True)]


class Joined(nn.Module):
    """VGG's pool3, pool4 and conv5 side by side at stride 16. The last two share one convolution."""

    def __init__(self, in_channels: Sequence[int]) -> None:
        super().__init__()
        fine, coarse, _ = in_channels
        self.fine = nn.Conv2d(fine, fine, 3, padding=1, bias=False)
        self.coarse = nn.Conv2d(coarse, coarse, 3, padding=1, bias=False)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        pool3, pool4, conv5 = maps
        return [
            torch.cat([self.fine(F.max_pool2d(pool3, 2)), self.coarse(pool4), self.coarse(conv5)], 1).relu()
        ]
