"""The four losses. Shapes depend on the batch's shape alone, and no value is read on the host."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from frcnn.model.box_head import BoxHead
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.objective import Objective
from frcnn.model.rpn import AnchorOutputs, Proposals, Rpn
from frcnn.ops.boxes import take
from frcnn.ops.matching import Truth, match_anchors, match_boxes
from frcnn.ops.sampling import Drawn, draw

LOSSES = ("rpn_class", "rpn_box", "head_class", "head_box")
_REGION_POSITIVE_IOU = 0.5


def compute_losses(model: FasterRcnn, images: Tensor, truth: Truth, objective: Objective) -> Tensor:
    """uint8 [B, H, W, 3] -> [2, 4]: each loss's sum, and the number of examples that it is a mean over."""
    truth, spec = truth.without_padding_values(), model.spec
    maps = model.features(images)
    with torch.set_grad_enabled(
        torch.is_grad_enabled() and not objective.anchors
    ):  # drawn ones get their own pass
        outputs = model.rpn(maps)
    rpn_losses = _rpn_losses(model.rpn, maps, outputs, truth, objective)
    if model.head is None:
        return F.pad(torch.stack(rpn_losses, 1), (0, 2))

    batch, height, width, _ = images.shape
    sizes = torch.stack([truth.boxes.new_full((batch,), side) for side in (width, height)], 1)
    count = objective.proposals or spec.proposals
    proposals = model.rpn.propose(outputs, sizes, count, objective.candidates, spec.proposal_nms_iou)
    return torch.stack([*rpn_losses, *_head_losses(model.head, maps, proposals, truth, objective)], 1)


def mean_losses(losses: Tensor) -> Tensor:
    """[2, 4] -> [4]; zero for a loss without examples."""
    return losses[0] / losses[1].clamp(min=1)


def _rpn_losses(
    rpn: Rpn, maps: Sequence[Tensor], outputs: AnchorOutputs, truth: Truth, objective: Objective
) -> tuple[Tensor, Tensor]:
    overlaps = match_anchors(outputs.grids, truth)
    positive, negative = overlaps.positive(objective.positive_iou), overlaps.negative(objective.negative_iou)
    if objective.anchors:
        drawn = draw(positive, negative, objective.anchors, 0.5)
        logits, deltas = rpn.at(maps, drawn.places)
    else:
        every = torch.arange(len(outputs.anchors), device=positive.device).expand_as(positive)
        drawn, logits, deltas = Drawn(every, positive, positive | negative), outputs.logits, outputs.deltas
    anchors = outputs.anchors[drawn.places]  # [B, S, 4]
    targets = rpn.coder.encode(take(truth.boxes, match_boxes(anchors, truth)[1]), anchors)
    class_errors = F.binary_cross_entropy_with_logits(logits, drawn.positive.float(), reduction="none")
    moved = drawn
    if objective.moves_undecided:
        moved = drawn._replace(positive=take(overlaps.positive(objective.negative_iou), drawn.places))
    box_loss = _box_loss(deltas, targets, moved, objective.rpn_box_beta, objective)
    return _masked_sum(class_errors, drawn.valid, per=drawn.valid), box_loss


def _head_losses(
    head: BoxHead, maps: Sequence[Tensor], proposals: Proposals, truth: Truth, objective: Objective
) -> tuple[Tensor, Tensor]:
    # The objects themselves are candidates too, so the head has positives before the RPN finds any.
    regions, usable = (
        torch.cat([proposals.boxes, truth.boxes], 1),
        torch.cat([proposals.valid, truth.valid], 1),
    )
    overlaps, rows = match_boxes(regions, truth)
    positive, negative = overlaps.positive(_REGION_POSITIVE_IOU), overlaps.negative(_REGION_POSITIVE_IOU)
    drawn = draw(positive & usable, negative & usable, objective.regions, objective.positive_share)
    regions, rows = take(regions, drawn.places), take(rows, drawn.places)
    labels, targets = take(truth.labels, rows), head.coder.encode(take(truth.boxes, rows), regions)
    logits, deltas = head(maps, regions)

    wanted = torch.where(drawn.positive, labels, logits.shape[-1] - 1)  # background is last
    class_errors = F.cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="none").view_as(wanted)
    own_box = labels.clamp(max=deltas.shape[2] - 1)  # its class's, or the only one
    deltas = deltas.gather(2, own_box[..., None, None].expand(-1, -1, 1, 4))[:, :, 0]
    box_loss = _box_loss(
        deltas, targets, drawn, objective.head_box_beta, objective, objective.head_box_weight
    )
    return _masked_sum(class_errors, drawn.valid, per=drawn.valid), box_loss


def _box_loss(
    deltas: Tensor, targets: Tensor, drawn: Drawn, beta: float, objective: Objective, weight: float = 1
) -> Tensor:
    errors = F.smooth_l1_loss(deltas, targets, reduction="none", beta=beta).sum(-1)
    per = drawn.positive if objective.box_loss_per_positive else drawn.valid
    return _masked_sum(weight * objective.box_weight * errors, drawn.positive, per)


def _masked_sum(values: Tensor, mask: Tensor, per: Tensor) -> Tensor:
    """[2]: the sum of the masked values, and the number of `per`."""
    return torch.stack([torch.where(mask, values, 0).sum(), per.sum().float()])
