"""Faster R-CNN: pixels -> feature maps -> proposals -> classified, refined boxes."""

import torch
from torch import Tensor, nn

from frcnn.images.sizes import padded_side
from frcnn.model.backbone import Backbone
from frcnn.model.box_head import BoxHead
from frcnn.model.foundation import Foundation
from frcnn.model.loss_config import LossConfig
from frcnn.model.losses import Loss, Losses
from frcnn.model.neck import build_neck
from frcnn.model.predictions import Predictions
from frcnn.model.rpn import Rpn
from frcnn.model.spec import ModelSpec
from frcnn.model.tapped_backbone import TappedBackbone
from frcnn.model.timm_models import Pretrained
from frcnn.ops.matching import Targets


class FasterRcnn(nn.Module):
    """`forward` predicts, and `losses` trains."""

    backbone: Backbone | TappedBackbone
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self, spec: ModelSpec, pretrained: Pretrained | None = None, foundation: Pretrained | None = None
    ) -> None:
        """Without `pretrained` and `foundation`, those parts' weights are random too."""
        super().__init__()
        self.spec = spec
        self.register_buffer("pixel_mean", 255 * torch.tensor(spec.pixel_mean), persistent=False)
        self.register_buffer("pixel_std", 255 * torch.tensor(spec.pixel_std), persistent=False)
        if spec.backbone_taps:
            self.backbone = TappedBackbone(spec.backbone, spec.backbone_taps, pretrained)
        else:
            side = padded_side(spec.image_size)
            self.backbone = Backbone(spec.backbone, spec.strides, side, spec.backbone_side, pretrained)
        for norm in self.backbone_batch_norms():
            norm.eps = spec.backbone_norm_eps or norm.eps
        self.neck = build_neck(self.backbone.channels, spec)
        self.foundation = None
        if spec.foundation:
            self.foundation = Foundation(spec.foundation, spec.channels, len(spec.strides), foundation)
        self.rpn = Rpn(spec)
        self.head = BoxHead(spec, spec.head_width) if spec.head_width else None
        self.to(memory_format=torch.channels_last)

    @property
    def loss_names(self) -> tuple[str, ...]:
        """Without a head its losses are zero, so that every run's files have the same columns."""
        return *self.rpn.loss_names, *(self.head or BoxHead).loss_names

    def backbone_batch_norms(self) -> list[nn.BatchNorm2d]:
        return [layer for layer in self.backbone.modules() if isinstance(layer, nn.BatchNorm2d)]

    def features(self, images: Tensor) -> list[Tensor]:
        """RGB from 0 to 255 [B, H, W, 3], sides multiples of 32 -> each [B, C, H / stride, W / stride]."""
        width = images.shape[2]  # whole rows vectorise, where three channels do not
        rows = (images.flatten(2).float() - self.pixel_mean.repeat(width)) / self.pixel_std.repeat(width)
        normalised = rows.unflatten(2, (width, 3)).permute(0, 3, 1, 2)
        maps = self.backbone(normalised)
        return self.neck(maps, self.foundation(normalised)) if self.foundation else self.neck(maps)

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
        spec = self.spec
        nms_iou = spec.detection_nms_iou if nms_iou is None else nms_iou
        maps = self.features(images)
        outputs = self.rpn(maps)
        if self.head is None:
            return self.rpn.detect(outputs, sizes, min_score, nms_iou)
        if top:
            proposals = self.rpn.propose(outputs, sizes, top, candidates=None, nms_iou=None)
        else:
            proposals = self.rpn.propose(
                outputs, sizes, spec.proposals, spec.candidates, spec.proposal_nms_iou
            )
        return self.head.detect(maps, proposals, sizes, min_score, nms_iou)

    def losses(self, images: Tensor, targets: Targets, config: LossConfig) -> Losses:
        """uint8 [B, H, W, 3] -> a loss for each of `loss_names`."""
        spec = self.spec
        targets = targets.without_padding_values()
        maps = self.features(images)
        # Sampled anchors get a pass of their own, so the pass over all anchors needs no gradient.
        with torch.set_grad_enabled(torch.is_grad_enabled() and not config.anchors):
            outputs = self.rpn(maps)
        losses = self.rpn.losses(maps, outputs, targets, config)
        if self.head is None:
            zero = targets.boxes.new_zeros(())
            return losses | {name: Loss(zero, zero) for name in BoxHead.loss_names}

        batch, height, width, _ = images.shape
        sizes = torch.stack([targets.boxes.new_full((batch,), side) for side in (width, height)], 1)
        count = config.proposals or spec.proposals
        proposals = self.rpn.propose(outputs, sizes, count, config.candidates, spec.proposal_nms_iou)
        return losses | self.head.losses(maps, proposals, targets, config)
