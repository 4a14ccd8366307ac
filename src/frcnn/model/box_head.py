"""The second stage: names each region and refines its box."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from frcnn.model.spec import ModelSpec
from frcnn.ops.boxes import BoxCoder
from frcnn.ops.roi_align import roi_align


class BoxHead(nn.Module):
    coder = BoxCoder(10, 5)

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.hidden = nn.Sequential(
            nn.Linear(spec.pooled_size**2 * spec.channels, spec.head_width),
            nn.ReLU(),
            nn.Linear(spec.head_width, spec.head_width),
            nn.ReLU(),
        )
        self.classify = nn.Linear(spec.head_width, len(spec.classes) + 1)
        # One box for all classes: a rare class then borrows what the others taught.
        self.refine = nn.Linear(spec.head_width, 4)
        nn.init.normal_(self.classify.weight, std=0.01)
        nn.init.normal_(self.refine.weight, std=0.001)
        nn.init.zeros_(self.refine.bias)

    def forward(self, maps: Sequence[Tensor], regions: Tensor) -> tuple[Tensor, Tensor]:
        """regions [B, R, 4] -> logits [B, R, K + 1], background last, and deltas [B, R, 4]."""
        pooled = roi_align(maps, self.spec.strides, regions, self.spec.pooled_size)
        hidden = self.hidden(pooled.flatten(2)).float()
        # Half precision would tie many scores, and these two layers cost nothing.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.classify(hidden), self.refine(hidden)
