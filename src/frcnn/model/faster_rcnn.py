"""Faster R-CNN: pixels -> feature maps -> proposals -> named, refined boxes."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from frcnn.model.backbone import Backbone
from frcnn.model.box_head import BoxHead
from frcnn.model.neck import build_neck
from frcnn.model.rpn import Rpn
from frcnn.model.spec import ModelSpec
from frcnn.model.tapped_backbone import TappedBackbone
from frcnn.ops.boxes import clip, has_area, iou, take
from frcnn.ops.nms import nms
from frcnn.structures import padded_side


class Candidates(NamedTuple):
    """What the last NMS chooses from, in the network's pixels."""

    regions: Tensor  # [B, R, 4]: the proposals, best first
    proposed: Tensor  # [B, R] bool
    boxes: Tensor  # [B, R, K or 1, 4]
    scores: Tensor  # [B, R, K]


class Predictions(NamedTuple):
    """Each image's detections, best first, in the network's pixels."""

    boxes: Tensor  # [B, D, 4]
    scores: Tensor  # [B, D]
    labels: Tensor  # [B, D] int64, 0..K-1
    valid: Tensor  # [B, D] bool
    candidates: Candidates


class FasterRcnn(nn.Module):
    backbone: Backbone | TappedBackbone
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, spec: ModelSpec, pretrained: str | None = None, file: Path | None = None) -> None:
        """`pretrained` is timm's name for the backbone weights to start from, and `file` may hold them."""
        super().__init__()
        self.spec = spec
        self.register_buffer("pixel_mean", 255 * torch.tensor(spec.pixel_mean), persistent=False)
        self.register_buffer("pixel_std", 255 * torch.tensor(spec.pixel_std), persistent=False)
        name, side = pretrained or spec.backbone, padded_side(spec.image_size)
        if spec.backbone_taps:
            self.backbone = TappedBackbone(name, spec.backbone_taps, file or bool(pretrained))
        else:
            self.backbone = Backbone(name, spec.strides, side, spec.backbone_side, file or bool(pretrained))
        for norm in self.backbone_norms():
            norm.eps = spec.backbone_norm_eps or norm.eps
        self.neck = build_neck(self.backbone.channels, spec)
        self.rpn = Rpn(spec)
        self.head = BoxHead(spec, spec.head_width) if spec.head_width else None
        self.to(memory_format=torch.channels_last)

    def backbone_norms(self) -> list[nn.BatchNorm2d]:
        return [layer for layer in self.backbone.modules() if isinstance(layer, nn.BatchNorm2d)]

    def features(self, images: Tensor) -> list[Tensor]:
        """RGB from 0 to 255 [B, H, W, 3], sides multiples of 32 -> each [B, C, H / stride, W / stride]."""
        width = images.shape[2]  # whole rows vectorise, where three channels do not
        rows = (images.flatten(2).float() - self.pixel_mean.repeat(width)) / self.pixel_std.repeat(width)
        normalised = rows.unflatten(2, (width, 3))
        return self.neck(self.backbone(normalised.permute(0, 3, 1, 2)))

    def forward(
        self,
        images: Tensor,
        sizes: Tensor,
        min_score: float,
        nms_iou: float | None = None,
        top: int | None = None,
    ) -> Predictions:
        """Detects objects. `sizes` [B, 2] is each image's width and height without its padding.

        `nms_iou` replaces the spec's for the results. `top` takes so many proposals by score, without NMS.
        """
        spec, classes = self.spec, len(self.spec.classes)
        nms_iou = spec.detection_nms_iou if nms_iou is None else nms_iou
        maps = self.features(images)
        outputs = self.rpn(maps)
        if self.head is None:
            boxes, scores, valid = self.rpn.propose(outputs, sizes, spec.max_detections, None, nms_iou)
            candidates = Candidates(boxes, valid, boxes[:, :, None], scores[..., None])
            labels = torch.zeros_like(valid).long()
            return Predictions(boxes, scores, labels, valid & (scores >= min_score), candidates)
        selection = (top, None, None) if top else (spec.proposals, spec.candidates, spec.proposal_nms_iou)
        regions, _, proposed = self.rpn.propose(outputs, sizes, *selection)
        logits, deltas = self.head(maps, regions)

        # Every region is a candidate for every class: [B, R * K].
        boxes = clip(self.head.coder.decode(deltas, regions[:, :, None]).flatten(1, 2), sizes).view_as(deltas)
        scores = logits.softmax(-1)[..., :classes]
        candidates = Candidates(regions, proposed, boxes, scores)
        valid = ((scores >= min_score) & proposed[..., None] & has_area(boxes)).flatten(1)
        boxes = boxes.expand(-1, -1, classes, -1).flatten(1, 2)
        labels = torch.arange(classes, device=images.device).expand_as(scores).flatten(1)
        scores = scores.flatten(1)
        places, kept = nms(boxes, scores, valid, nms_iou, spec.max_detections, groups=labels)
        boxes, scores, labels = (take(part, places) for part in (boxes, scores, labels))
        if spec.vote_iou:
            boxes = clip(_voted(boxes, labels, candidates, spec.vote_iou), sizes)  # a mean can round outwards
        return Predictions(boxes, scores, labels, kept, candidates)


def _voted(boxes: Tensor, labels: Tensor, candidates: Candidates, least_iou: float) -> Tensor:
    """Results [B, D, 4], each averaged with the boxes that it beat. All classes share their boxes."""
    voters, scores = candidates.boxes[:, :, 0], candidates.scores * candidates.proposed[..., None]
    close = iou(boxes[:, :, None], voters[:, None]) >= least_iou  # [B, D, R]
    weights = close * take(scores.square().mT, labels)
    total = weights.sum(2, keepdim=True)
    # Not a matrix product, which autocast and other runtimes would round to half precision.
    sums = torch.stack([(weights * side[:, None]).sum(2) for side in voters.unbind(2)], 2)
    return torch.where(total > 1e-20, sums / total, boxes)
