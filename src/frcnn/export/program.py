"""The network as a `torch.export` program, where every export starts."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from frcnn.images.sizes import COARSEST_STRIDE, FixedShape
from frcnn.model.faster_rcnn import FasterRcnn


class _Thresholded(nn.Module):
    def __init__(self, model: FasterRcnn) -> None:
        super().__init__()
        self.model = model
        self.thresholds = nn.Buffer(torch.from_numpy(model.spec.thresholds_of(model.spec.classes)))

    def detect(self, pixels: Tensor, sizes: Tensor, min_score: Tensor) -> tuple[Tensor, ...]:
        """A negative `min_score` stands for each class's own threshold."""
        return self.model(pixels, sizes, torch.where(min_score < 0, self.thresholds, min_score))[:4]


class _OneImage(_Thresholded):
    def forward(self, pixels: Tensor, size: Tensor, min_score: Tensor) -> list[Tensor]:
        """float32 [H, W, 3], [2] and [] -> boxes [D, 4], scores, labels and valid [D]."""
        return [part[0] for part in self.detect(pixels[None], size[None], min_score)]


class _FixedBatch(_Thresholded):
    def forward(self, images: Tensor, sizes: Tensor, min_score: Tensor) -> list[Tensor]:
        """float32 [B, 3, H, W], [B, 2] and [] -> boxes [B, D, 4], scores and labels [B, D], and count [B]."""
        rule = self.model.spec.resize_rule
        if rule.pixel_range:  # as `PixelRange.eight_bit`
            levels = (images - rule.pixel_range.black) * (255 / rule.pixel_range.span)
            images = torch.where(levels > 0, levels, 0.0).clamp(max=255).round()  # NaN is black
        images = F.pad(images, (0, -images.shape[3] % COARSEST_STRIDE, 0, -images.shape[2] % COARSEST_STRIDE))
        height, width = images.shape[2:]
        columns = torch.arange(width).float() < sizes[:, 0, None, None, None]
        rows = torch.arange(height).float()[:, None] < sizes[:, 1, None, None, None]
        images = torch.where(rows & columns, images, torch.tensor(rule.padding).float()[:, None, None])

        boxes, scores, labels, valid = self.detect(images.permute(0, 2, 3, 1), sizes, min_score)
        kept = valid.float()
        return [boxes * kept[..., None], scores * kept, (labels.float() * kept).int(), kept.sum(1).int()]


def frozen_copy(model: FasterRcnn) -> FasterRcnn:
    return deepcopy(model).cpu().eval().requires_grad_(False).to(memory_format=torch.contiguous_format)


def trace(frozen: FasterRcnn) -> ExportedProgram:
    """For one padded image of any shape."""
    width, height = 5 * COARSEST_STRIDE, 4 * COARSEST_STRIDE
    example = torch.zeros(height, width, 3), torch.tensor([width, height]).float(), torch.tensor(0.5)
    sides = {0: COARSEST_STRIDE * Dim("rows"), 1: COARSEST_STRIDE * Dim("columns")}
    return torch.export.export(
        _OneImage(frozen),
        example,
        dynamic_shapes=(sides, None, None),
        prefer_deferred_runtime_asserts_over_guards=True,
    )


def trace_fixed(frozen: FasterRcnn, shape: FixedShape) -> ExportedProgram:
    images = torch.empty(shape.batch, 3, shape.height, shape.width)
    return torch.export.export(_FixedBatch(frozen), (images, torch.ones(shape.batch, 2), torch.tensor(0.5)))
