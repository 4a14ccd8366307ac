"""The four losses. Shapes depend on the batch's shape alone, and no value is read on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from frcnn.model.box_head import BoxHead
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.rpn import AnchorOutputs, Rpn
from frcnn.ops.boxes import take
from frcnn.ops.matching import Truth, match
from frcnn.ops.sampling import draw

ANCHORS_PER_IMAGE = 256
ANCHOR_POSITIVE_IOU = 0.6
ANCHOR_NEGATIVE_IOU = 0.3
REGION_POSITIVE_IOU = 0.5
POSITIVE_SHARE = 0.5
HEAD_BOX_WEIGHT = 0.5


class Losses(NamedTuple):
    rpn_class: Tensor
    rpn_box: Tensor
    head_class: Tensor
    head_box: Tensor


def compute_losses(model: FasterRcnn, images: Tensor, truth: Truth, regions_per_image: int) -> Losses:
    """images: uint8 [B, H, W, 3]."""
    truth = truth.without_padding_values()
    batch, height, width, _ = images.shape
    sizes = torch.stack([truth.boxes.new_full((batch,), side) for side in (width, height)], 1)
    maps = model.features(images)
    outputs = model.rpn(maps)
    regions, proposed = model.rpn.propose(outputs, sizes)
    return Losses(
        *_rpn_losses(outputs, truth),
        *_head_losses(model.head, maps, regions, proposed, truth, regions_per_image),
    )


def _rpn_losses(outputs: AnchorOutputs, truth: Truth) -> tuple[Tensor, Tensor]:
    matches = match(outputs.anchors[None], truth, ANCHOR_POSITIVE_IOU, ANCHOR_NEGATIVE_IOU, keep_best=True)
    drawn = draw(matches.positive, matches.negative, ANCHORS_PER_IMAGE, POSITIVE_SHARE)
    objects = take(truth.boxes, take(matches.rows, drawn.places))  # [B, S, 4]
    targets = Rpn.coder.encode(objects, outputs.anchors[drawn.places])
    logits = take(outputs.logits, drawn.places)
    class_errors = F.binary_cross_entropy_with_logits(logits, drawn.positive.float(), reduction="none")
    box_errors = (take(outputs.deltas, drawn.places) - targets).abs().sum(-1)
    return _mean(class_errors, drawn.valid), _mean(box_errors, drawn.positive)


def _head_losses(
    head: BoxHead, maps: Sequence[Tensor], regions: Tensor, proposed: Tensor, truth: Truth, count: int
) -> tuple[Tensor, Tensor]:
    # The objects themselves are candidates too, so the head has positives before the RPN finds any.
    regions, usable = torch.cat([regions, truth.boxes], 1), torch.cat([proposed, truth.valid], 1)
    matches = match(regions, truth, REGION_POSITIVE_IOU, REGION_POSITIVE_IOU)
    drawn = draw(matches.positive & usable, matches.negative & usable, count, POSITIVE_SHARE)
    regions, rows = take(regions, drawn.places), take(matches.rows, drawn.places)
    objects = take(truth.boxes, rows)
    logits, deltas = head(maps, regions)

    background = logits.shape[-1] - 1
    labels = torch.where(drawn.positive, take(truth.labels, rows), background)
    class_errors = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
    box_errors = (deltas - head.coder.encode(objects, regions)).abs().sum(-1)
    return _mean(class_errors, drawn.valid), HEAD_BOX_WEIGHT * _mean(box_errors, drawn.positive)


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of the masked values; zero when there are none."""
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)
