"""The first stage: scores and moves every anchor, and proposes the best as RoIs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from frcnn.model.loss_config import LossConfig
from frcnn.model.losses import Losses, box_loss, class_loss
from frcnn.model.predictions import Candidates, Predictions, Proposals
from frcnn.model.spec import ModelSpec
from frcnn.ops.anchors import AnchorGrid, anchor_grid
from frcnn.ops.boxes import BoxCoder, clip, has_area, take
from frcnn.ops.cells import cell_table, neighbours
from frcnn.ops.matching import Targets, match_anchors, match_boxes
from frcnn.ops.nms import nms
from frcnn.ops.sampling import Sampled, sample


class AnchorOutputs(NamedTuple):
    anchors: Tensor  # [A, 4]
    logits: Tensor  # [B, A]: object or not
    deltas: Tensor  # [B, A, 4]
    grids: list[AnchorGrid]  # the same anchors, map by map


class Rpn(nn.Module):
    loss_names = ("rpn_class", "rpn_box")
    anchor_shapes: Tensor  # [maps, anchors a cell, 2]

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.coder = BoxCoder(1, 1, spec.rpn_shifts_corner)
        self.register_buffer("anchor_shapes", torch.tensor(spec.anchors).float(), persistent=False)
        self.hidden = nn.Sequential()
        for _ in range(spec.rpn_layers):
            self.hidden.extend([nn.Conv2d(spec.channels, spec.channels, 3, padding=1), nn.ReLU(inplace=True)])
        # A logit and four deltas for each anchor of a cell.
        self.output = nn.Conv2d(spec.channels, 5 * len(spec.anchors[0]), 1)
        nn.init.normal_(self.output.weight, std=0.01)

    def forward(self, maps: Sequence[Tensor]) -> AnchorOutputs:
        height, width = (side * self.spec.strides[0] for side in maps[0].shape[2:])
        maps = self._with_extra_map(maps)
        grids = [
            anchor_grid(shapes, (width, height), (level.shape[3], level.shape[2]), self.spec.anchor_offset)
            for shapes, level in zip(self.anchor_shapes, maps, strict=True)
        ]
        by_level = [self.output(self.hidden(level)).permute(0, 2, 3, 1).flatten(1) for level in maps]
        outputs = torch.cat(by_level, 1).float().unflatten(1, (-1, 5))
        anchors = torch.cat([grid.boxes() for grid in grids])
        return AnchorOutputs(anchors, outputs[..., 0], outputs[..., 1:], grids)

    def at(self, maps: Sequence[Tensor], places: Tensor) -> tuple[Tensor, Tensor]:
        """What `forward` gives for the anchors `places` [B, S] alone: logits [B, S] and deltas [B, S, 4].

        The loss reads few anchors, so its backward pass need only run on the patches around them.
        """
        maps = self._with_extra_map(maps)
        per_cell = self.anchor_shapes.shape[1]
        convolutions = [layer for layer in self.hidden if isinstance(layer, nn.Conv2d)]
        cells = _hidden_at(places // per_cell, convolutions, cell_table(maps), neighbours(maps))
        outputs = _applied(self.output, cells).float().unflatten(2, (-1, 5))
        outputs = outputs.gather(2, (places % per_cell)[..., None, None].expand(-1, -1, 1, 5))[:, :, 0]
        return outputs[..., 0], outputs[..., 1:]

    def _with_extra_map(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        return [*maps, maps[-1][:, :, ::2, ::2]] if len(self.anchor_shapes) > len(maps) else maps

    def propose(
        self, outputs: AnchorOutputs, sizes: Tensor, count: int, candidates: int | None, nms_iou: float | None
    ) -> Proposals:
        """The best `count` boxes, by NMS or, without `nms_iou`, by score alone. No gradient flows."""
        logits = outputs.logits.detach()
        deltas = outputs.deltas.detach()
        anchors = outputs.anchors
        levels = None
        if candidates is not None:
            places, levels = _best_of_each_map(logits, outputs.grids, candidates)
            logits = take(logits, places)
            deltas = take(deltas, places)
            anchors = anchors[places]
        boxes = clip(self.coder.decode(deltas, anchors), sizes)
        scores = logits.sigmoid()
        valid = has_area(boxes) & (scores >= self.spec.min_proposal_score)
        if nms_iou is None:
            places = torch.where(valid, logits, -torch.inf).topk(min(count, logits.shape[1])).indices
            valid = take(valid, places)
        else:
            places, valid = nms(boxes, logits, valid, nms_iou, count, levels)
        return Proposals(take(boxes, places), take(scores, places), valid)

    def detect(self, outputs: AnchorOutputs, sizes: Tensor, min_score: float, nms_iou: float) -> Predictions:
        """For a model without a second stage: the proposals are the result, and all of class 0."""
        boxes, scores, valid = self.propose(outputs, sizes, self.spec.max_detections, None, nms_iou)
        candidates = Candidates(boxes, valid, boxes[:, :, None], scores[..., None])
        labels = torch.zeros_like(valid).long()
        return Predictions(boxes, scores, labels, valid & (scores >= min_score), candidates)

    def losses(
        self, maps: Sequence[Tensor], outputs: AnchorOutputs, targets: Targets, config: LossConfig
    ) -> Losses:
        overlaps = match_anchors(outputs.grids, targets)
        positive = overlaps.positive(config.positive_iou)
        negative = overlaps.negative(config.negative_iou)
        if config.anchors:
            sampled = sample(positive, negative, config.anchors, positive_share=0.5)
            logits, deltas = self.at(maps, sampled.places)
        else:
            every = torch.arange(len(outputs.anchors), device=positive.device).expand_as(positive)
            sampled = Sampled(every, positive, positive | negative)
            logits, deltas = outputs.logits, outputs.deltas
        errors = F.binary_cross_entropy_with_logits(logits, sampled.positive.float(), reduction="none")

        anchors = outputs.anchors[sampled.places]  # [B, S, 4]
        _, rows = match_boxes(anchors, targets)
        wanted = self.coder.encode(take(targets.boxes, rows), anchors)
        moved = sampled
        if config.moves_undecided:
            moved = sampled._replace(positive=take(overlaps.positive(config.negative_iou), sampled.places))
        return {
            "rpn_class": class_loss(errors, sampled),
            "rpn_box": box_loss(deltas, wanted, moved, config, config.rpn_box_beta),
        }


def _hidden_at(cells: Tensor, layers: list[nn.Conv2d], table: Tensor, around: Tensor) -> Tensor:
    """What `layers` give at the table's rows `cells` [B, N]: [B, N, C]."""
    if not layers:
        return take(table, cells)
    read = around[cells].flatten(1)
    inputs = _hidden_at(read.clamp(min=0), layers[:-1], table, around)
    inputs = inputs * (read >= 0)[..., None]  # padding is zero
    return _applied(layers[-1], inputs.view(*cells.shape, -1)).relu()


def _applied(layer: nn.Conv2d, patches: Tensor) -> Tensor:
    """A convolution on patches of its own size, flattened channel last."""
    return F.linear(patches, layer.weight.permute(0, 2, 3, 1).flatten(1), layer.bias)


def _best_of_each_map(logits: Tensor, grids: list[AnchorGrid], candidates: int) -> tuple[Tensor, Tensor]:
    """The places [B, N] of each map's best anchors, and which map each is from."""
    counts = [grid.shapes.shape[0] * grid.xs.shape[0] * grid.ys.shape[0] for grid in grids]
    best = [part.topk(min(candidates, part.shape[1])).indices for part in logits.split(counts, 1)]
    places = torch.cat([indices + sum(counts[:level]) for level, indices in enumerate(best)], 1)
    return places, torch.cat([torch.full_like(indices, level) for level, indices in enumerate(best)], 1)
