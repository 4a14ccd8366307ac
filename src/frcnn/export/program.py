"""The network as a `torch.export` program for one padded image of any shape, where every export starts."""

from collections.abc import Sequence
from copy import deepcopy
from typing import cast

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from frcnn.images.sizes import COARSEST_STRIDE
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.ops.roi_align import pyramid_level, roi_align


class _OneImage(nn.Module):
    def __init__(self, model: FasterRcnn) -> None:
        super().__init__()
        self.model = model
        self.thresholds = nn.Buffer(torch.from_numpy(model.spec.thresholds_of(model.spec.classes)))

    def forward(self, pixels: Tensor, size: Tensor, min_score: Tensor) -> list[Tensor]:
        """float32 [H, W, 3], [2] and [] -> boxes [D, 4], scores, labels and valid [D]."""
        min_score = torch.where(min_score < 0, self.thresholds, min_score)
        return [part[0] for part in self.model(pixels[None], size[None], min_score)[:4]]


class _AsConvolution(nn.Module):
    """A linear layer. In int8 and without VNNI, OpenVINO's convolution is twice as fast as its product."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight[:, :, None, None], False)
        self.bias = layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        """[1, R, inputs] -> [1, R, outputs]"""
        maps = rows[None].permute(0, 3, 1, 2)
        return nn.functional.conv2d(maps, self.weight, self.bias).permute(0, 2, 3, 1)[0]


def trace(model: FasterRcnn, for_onnx: bool) -> ExportedProgram:
    """With `for_onnx`, RoIAlign stays one node, `frcnn::roi_align`, for the runtime's own kernel."""
    model = deepcopy(model).cpu().eval().requires_grad_(False).to(memory_format=torch.contiguous_format)
    if model.head and for_onnx:
        model.head.pool = _pool_in_one_node
        model.head.hidden[0] = _AsConvolution(cast(nn.Linear, model.head.hidden[0]))
    width, height = 5 * COARSEST_STRIDE, 4 * COARSEST_STRIDE
    example = torch.zeros(height, width, 3), torch.tensor([width, height]).float(), torch.tensor(0.5)
    sides = {0: COARSEST_STRIDE * Dim("rows"), 1: COARSEST_STRIDE * Dim("columns")}
    return torch.export.export(
        _OneImage(model),
        example,
        dynamic_shapes=(sides, None, None),
        prefer_deferred_runtime_asserts_over_guards=True,
    )


def _pool_in_one_node(
    maps: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, bins: int, aligned: bool = True
) -> Tensor:
    return _roi_align(list(maps), list(strides), boxes, pyramid_level(boxes, strides), bins, aligned)


@torch.library.custom_op("frcnn::roi_align", mutates_args=())
def _roi_align(
    maps: list[Tensor], strides: list[int], boxes: Tensor, levels: Tensor, bins: int, aligned: bool
) -> Tensor:
    return roi_align(maps, strides, boxes, bins, aligned)


@_roi_align.register_fake
def _(
    maps: list[Tensor], strides: list[int], boxes: Tensor, levels: Tensor, bins: int, aligned: bool
) -> Tensor:
    return boxes.new_empty(*boxes.shape[:2], bins, bins, maps[0].shape[1])
