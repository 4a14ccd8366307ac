"""The second stage: classifies each RoI and refines its box. It owns its losses and its decoding."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.model.loss_config import LossConfig
from frcnn.model.losses import Losses, box_loss, class_loss
from frcnn.model.neck import convolution
from frcnn.model.predictions import Candidates, Predictions, Proposals
from frcnn.model.spec import ModelSpec
from frcnn.model.voting import voted
from frcnn.ops.boxes import BoxCoder, clip, has_area, put, take
from frcnn.ops.matching import Targets, match_boxes
from frcnn.ops.nms import nms
from frcnn.ops.roi_align import roi_align
from frcnn.ops.sampling import sample

_POSITIVE_IOU = 0.5
_JITTER = 0.13  # the standard deviation of each side's move, as a share of the box
_SHARE_FOR_LATER_PASSES = 0.5
# A model for crowds has thousands of RoIs. Taken in blocks, they need little memory.
_ROIS_A_BLOCK = 1024


class BoxHead(nn.Module):
    """`FasterRcnn` uses only `loss_names`, `losses` and `detect`."""

    loss_names: tuple[str, ...] = ("head_class", "head_box")
    coder = BoxCoder(10, 5)
    pool = staticmethod(roi_align)

    def __init__(self, spec: ModelSpec, width: int) -> None:
        super().__init__()
        self.spec = spec
        self.convs = nn.Sequential()
        for _ in range(spec.head_convs):
            self.convs.extend([*convolution(spec.channels, spec.channels, 3, norm=True), nn.ReLU()])
        self.hidden = nn.Sequential()
        inputs = spec.pooled_size**2 * spec.channels
        for _ in range(spec.head_layers):
            self.hidden.extend([nn.Linear(inputs, width), nn.ReLU(), nn.Dropout(spec.head_dropout)])
            inputs = width
        self.classify = nn.Linear(width, len(spec.classes) + 1)
        # With one box for all classes, a rare class borrows what the others taught.
        self.refine = nn.Linear(width, 4 * len(spec.classes) if spec.class_boxes else 4)
        nn.init.normal_(self.classify.weight, std=0.01)
        nn.init.normal_(self.refine.weight, std=0.001)
        nn.init.zeros_(self.refine.bias)

    def forward(self, maps: Sequence[Tensor], rois: Tensor) -> tuple[Tensor, Tensor]:
        """rois [B, R, 4] -> logits [B, R, K + 1], background last, and deltas [B, R, K or 1, 4]."""
        spec = self.spec
        strides = sorted(set(spec.strides))  # of two maps with one stride, only the first is pooled from
        pooled = self.pool(maps[: len(strides)], strides, rois, spec.pooled_size, spec.aligned_pooling)
        pooled = self.convs(pooled.flatten(0, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        hidden = self.hidden(pooled.reshape(*rois.shape[:2], -1)).float()
        # Half precision would tie many scores, and these two layers cost little.
        with torch.autocast(hidden.device.type, enabled=False):
            return self.classify(hidden), self.refine(hidden).unflatten(2, (-1, 4))

    def losses(
        self, maps: Sequence[Tensor], proposals: Proposals, targets: Targets, config: LossConfig
    ) -> Losses:
        # The objects themselves are RoIs too, so the head has positives before the RPN finds any.
        rois = torch.cat([proposals.boxes, targets.boxes], 1)
        usable = torch.cat([proposals.valid, targets.valid], 1)
        if config.jittered_rois:
            jittered, valid = _jittered(targets, config.jittered_rois)
            rois = torch.cat([rois, jittered], 1)
            usable = torch.cat([usable, valid], 1)
        overlaps, rows = match_boxes(rois, targets)
        positive = overlaps.positive(_POSITIVE_IOU) & usable
        negative = overlaps.negative(_POSITIVE_IOU) & usable
        sampled = sample(positive, negative, config.rois, config.positive_share)
        rois = take(rois, sampled.places)  # [B, S, 4]
        rows = take(rows, sampled.places)
        logits, deltas = self(maps, rois)

        labels = take(targets.labels, rows)
        background = logits.shape[-1] - 1
        wanted_labels = torch.where(sampled.positive, labels, background)
        errors = F.cross_entropy(logits.flatten(0, 1), wanted_labels.flatten(), reduction="none")

        own_box = labels.clamp(max=deltas.shape[2] - 1)  # its class's, or the only one
        deltas = deltas.gather(2, own_box[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]
        wanted = self.coder.encode(take(targets.boxes, rows), rois)
        return {
            "head_class": class_loss(errors.view_as(labels), sampled),
            "head_box": box_loss(
                deltas, wanted, sampled, config, config.head_box_beta, config.head_box_weight
            ),
        }

    def detect(
        self, maps: Sequence[Tensor], proposals: Proposals, sizes: Tensor, min_score: float, nms_iou: float
    ) -> Predictions:
        """`sizes` [B, 2] is each image's width and height."""
        spec = self.spec
        classes = len(spec.classes)
        boxes, scores = self._predict(maps, proposals.boxes, sizes)
        if spec.head_passes > 1:
            boxes, scores = self._look_again(maps, boxes, scores * proposals.valid[..., None], sizes)
        candidates = Candidates(proposals.boxes, proposals.valid, boxes, scores)

        # Every RoI is a candidate for every class: [B, R * K].
        valid = ((scores >= min_score) & proposals.valid[..., None] & has_area(boxes)).flatten(1)
        boxes = boxes.expand(-1, -1, classes, -1).flatten(1, 2)
        labels = torch.arange(classes, device=scores.device).expand_as(scores).flatten(1)
        scores = scores.flatten(1)
        places, kept = nms(boxes, scores, valid, nms_iou, spec.max_detections, groups=labels)
        boxes, scores, labels = (take(part, places) for part in (boxes, scores, labels))
        if spec.vote_iou:
            boxes = voted(boxes, labels, kept, candidates, spec.vote_iou)
            boxes = clip(boxes, sizes)  # a mean can round outwards
            # Voting pulls neighbours together, so some now overlap too much.
            places, kept = nms(boxes, scores, kept, nms_iou, spec.max_detections, groups=labels)
            boxes, scores, labels = (take(part, places) for part in (boxes, scores, labels))
        return Predictions(boxes, scores, labels, kept, candidates)

    def _predict(self, maps: Sequence[Tensor], rois: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """rois [B, R, 4] -> boxes [B, R, K or 1, 4] and scores [B, R, K]."""
        blocks = [self(maps, block) for block in rois.split(_ROIS_A_BLOCK, 1)]
        logits, deltas = (torch.cat(parts, 1) for parts in zip(*blocks, strict=True))
        boxes = self.coder.decode(deltas, rois[:, :, None])
        return clip(boxes.flatten(1, 2), sizes).view_as(deltas), logits.softmax(-1)[..., :-1]

    def _look_again(
        self, maps: Sequence[Tensor], boxes: Tensor, scores: Tensor, sizes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A cascade that shares its weights: the likelier boxes become RoIs themselves."""
        places = scores.amax(2).topk(max(1, int(_SHARE_FOR_LATER_PASSES * scores.shape[1]))).indices
        own_boxes = take(boxes, places)
        for _ in range(self.spec.head_passes - 1):
            own_boxes, own_scores = self._predict(maps, own_boxes[:, :, 0], sizes)
        return put(boxes, places, own_boxes), put(scores, places, own_scores)


def _jittered(targets: Targets, count: int) -> tuple[Tensor, Tensor]:
    """Boxes [B, count, 4] near each image's objects, and which [B, count] are valid.

    Early in a run few proposals touch an object, and the head would have little to learn from.
    """
    device = targets.boxes.device
    # The images share their random numbers, so each gets the same in any batch.
    wanted = (torch.rand(count, device=device) * targets.valid.sum(1, keepdim=True)).long()
    rows = (
        (targets.valid.cumsum(1)[:, None] <= wanted[..., None]).sum(2).clamp(max=targets.valid.shape[1] - 1)
    )
    boxes = take(targets.boxes, rows)
    moves = _JITTER * torch.randn(count, 4, device=device) * (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 2)
    return boxes + moves, take(targets.valid, rows)
