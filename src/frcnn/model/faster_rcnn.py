"""Faster R-CNN: pixels -> pyramid -> proposals -> named, refined boxes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from frcnn.model.backbone import Backbone
from frcnn.model.box_head import BoxHead
from frcnn.model.pyramid import Pyramid
from frcnn.model.rpn import Rpn
from frcnn.model.spec import ModelSpec
from frcnn.ops.boxes import clip, has_area, take
from frcnn.ops.nms import nms
from frcnn.structures import padded_side


class Predictions(NamedTuple):
    """Each image's detections, best first, in the network's pixels."""

    boxes: Tensor  # [B, D, 4]
    scores: Tensor  # [B, D]
    labels: Tensor  # [B, D] int64, 0..K-1
    valid: Tensor  # [B, D] bool


class FasterRcnn(nn.Module):
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, spec: ModelSpec, pretrained: str | None = None) -> None:
        """`pretrained` is timm's name for the backbone weights to start from."""
        super().__init__()
        self.spec = spec
        self.register_buffer("pixel_mean", 255 * torch.tensor(spec.pixel_mean), persistent=False)
        self.register_buffer("pixel_std", 255 * torch.tensor(spec.pixel_std), persistent=False)
        side = padded_side(spec.image_size)
        self.backbone = Backbone(
            pretrained or spec.backbone, spec.strides, side, spec.backbone_side, bool(pretrained)
        )
        self.pyramid = Pyramid(self.backbone.channels, spec.channels)
        self.rpn = Rpn(spec)
        self.head = BoxHead(spec)
        self.to(memory_format=torch.channels_last)

    def features(self, images: Tensor) -> list[Tensor]:
        """uint8 RGB [B, H, W, 3], sides multiples of 32 -> [B, C, H / stride, W / stride] for each stride."""
        normalised = (images - self.pixel_mean) / self.pixel_std
        return self.pyramid(self.backbone(normalised.permute(0, 3, 1, 2)))

    def forward(self, images: Tensor, sizes: Tensor, min_score: float) -> Predictions:
        """Detects objects. `sizes` [B, 2] is each image's width and height without its padding."""
        spec, classes = self.spec, len(self.spec.classes)
        maps = self.features(images)
        regions, proposed = self.rpn.propose(self.rpn(maps), sizes)
        logits, deltas = self.head(maps, regions)
        boxes = clip(self.head.coder.decode(deltas, regions), sizes)

        # Every region is a candidate for every class: [B, R * K].
        scores = logits.softmax(-1)[..., :classes]
        valid = ((scores >= min_score) & (proposed & has_area(boxes))[..., None]).flatten(1)
        labels = torch.arange(classes, device=images.device).expand_as(scores).flatten(1)
        boxes, scores = boxes[:, :, None].expand(-1, -1, classes, -1).flatten(1, 2), scores.flatten(1)
        index, kept = nms(boxes, scores, valid, spec.detection_nms_iou, spec.max_detections, groups=labels)
        return Predictions(take(boxes, index), take(scores, index), take(labels, index), kept)
