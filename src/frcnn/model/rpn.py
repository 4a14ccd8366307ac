"""The first stage: scores and moves every anchor, and proposes the best as regions."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from frcnn.model.spec import ModelSpec
from frcnn.ops.anchors import anchor_grid
from frcnn.ops.boxes import BoxCoder, clip, has_area, take
from frcnn.ops.nms import nms


class AnchorOutputs(NamedTuple):
    anchors: Tensor  # [A, 4]
    logits: Tensor  # [B, A]: object or not
    deltas: Tensor  # [B, A, 4]


class Rpn(nn.Module):
    coder = BoxCoder(1, 1)
    anchor_shapes: Tensor  # [levels, anchors a cell, 2]

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("anchor_shapes", torch.tensor(spec.anchors).float(), persistent=False)
        self.hidden = nn.Conv2d(spec.channels, spec.channels, 3, padding=1)
        # A logit and four deltas for each anchor of a cell.
        self.output = nn.Conv2d(spec.channels, 5 * len(spec.anchors[0]), 1)
        nn.init.normal_(self.output.weight, std=0.01)

    def forward(self, maps: Sequence[Tensor]) -> AnchorOutputs:
        levels = zip(self.anchor_shapes, self.spec.strides, maps, strict=True)
        anchors = torch.cat([anchor_grid(shapes, stride, *m.shape[2:]) for shapes, stride, m in levels])
        by_level = [self.output(self.hidden(level).relu()).permute(0, 2, 3, 1).flatten(1) for level in maps]
        outputs = torch.cat(by_level, 1).float().unflatten(1, (-1, 5))
        return AnchorOutputs(anchors, outputs[..., 0], outputs[..., 1:])

    def propose(self, outputs: AnchorOutputs, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Regions [B, R, 4], best first, and their validity [B, R]. No gradient flows through them."""
        boxes = clip(self.coder.decode(outputs.deltas.detach(), outputs.anchors), sizes)
        spec = self.spec
        index, valid = nms(
            boxes, outputs.logits.detach(), has_area(boxes), spec.proposal_nms_iou, spec.proposals
        )
        return take(boxes, index), valid
