"""The second stage: names each region and refines its box."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from frcnn.model.neck import convolution
from frcnn.model.spec import ModelSpec
from frcnn.ops.boxes import BoxCoder
from frcnn.ops.roi_align import roi_align


class BoxHead(nn.Module):
    coder = BoxCoder(10, 5)
    pool = staticmethod(roi_align)

    def __init__(self, spec: ModelSpec, width: int) -> None:
        super().__init__()
        self.spec = spec
        self.convs, self.hidden = nn.Sequential(), nn.Sequential()
        for _ in range(spec.head_convs):
            self.convs.extend([*convolution(spec.channels, spec.channels, 3, norm=True), nn.ReLU()])
        for inputs in [spec.pooled_size**2 * spec.channels, *[width] * (spec.head_layers - 1)]:
            self.hidden.extend([nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(spec.head_dropout)])
        self.classify = nn.Linear(width, len(spec.classes) + 1)
        # With one box for all classes, a rare class borrows what the others taught.
        self.refine = nn.Linear(width, 4 * len(spec.classes) if spec.class_boxes else 4)
        nn.init.normal_(self.classify.weight, std=0.01)
        nn.init.normal_(self.refine.weight, std=0.001)
        nn.init.zeros_(self.refine.bias)

    def forward(self, maps: Sequence[Tensor], regions: Tensor) -> tuple[Tensor, Tensor]:
        """regions [B, R, 4] -> logits [B, R, K + 1], background last, and deltas [B, R, K or 1, 4]."""
        spec = self.spec
        strides = sorted(set(spec.strides))  # of two maps with one stride, only the first is pooled from
        pooled = self.pool(maps[: len(strides)], strides, regions, spec.pooled_size, spec.aligned_pooling)
        pooled = self.convs(pooled.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        hidden = self.hidden(pooled.reshape(*regions.shape[:2], -1)).float()
        # Half precision would tie many scores, and these two layers cost little.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.classify(hidden), self.refine(hidden).unflatten(2, (-1, 4))
