"""The traced network in standard ONNX operators. Only NMS has a result whose shape depends on the image."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from onnxscript import opset18 as op
from torch import Tensor

from frcnn.export.onnx_frame import survivors
from frcnn.export.onnx_layers import rewrite_layers
from frcnn.export.program import frozen_copy, trace, trace_fixed
from frcnn.images.sizes import FixedShape
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.ops.roi_align import pyramid_level

Value = Any  # a tensor of the graph
_TENSORRT_TOP_K = 3839


def network_graph(model: FasterRcnn, shape: FixedShape | None = None) -> Any:
    """An `onnx_ir.Model` with the inputs and results of `trace` or, with a shape, of `trace_fixed`."""
    model = frozen_copy(model)
    if shape and model.spec.candidates:
        model.spec = replace(model.spec, candidates=min(model.spec.candidates, _TENSORRT_TOP_K))
    rewrite_layers(model)
    if model.head:
        model.head.pool = _pool_from_one_map
    own_operators: Any = {
        torch.ops.frcnn.nms.default: _nms,
        torch.ops.aten.gelu.default: _gelu,
        torch.ops.aten.hardsigmoid.default: _hard_sigmoid,
    }
    program = torch.onnx.export(
        trace_fixed(model, shape) if shape else trace(model),
        input_names=["images", "sizes", "least_score"] if shape else ["pixels", "size", "least_score"],
        output_names=["boxes", "scores", "labels", "count"] if shape else None,
        opset_version=op.version,
        custom_translation_table=own_operators,
        verbose=False,
    )
    assert program is not None
    return program.model


def _pool_from_one_map(
    maps: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, bins: int, aligned: bool = True
) -> Tensor:
    """`ops.roi_align` by the runtime's own kernel, which takes one map: so the maps are stacked as one."""
    batch, count = boxes.shape[:2]
    widest = maps[0].shape[3]
    level = pyramid_level(boxes, strides)[..., None]
    corners = torch.zeros_like(boxes)
    border = int(len(maps) > 1)  # samples near a map's edge must read that edge, and not the next map
    framed = []
    top = 0
    for place, (features, stride) in enumerate(zip(maps, strides, strict=True)):
        margins = (border, widest - features.shape[3] + border, border, border)
        framed.append(F.pad(features, margins, "replicate"))
        moved = boxes / stride + border + torch.tensor([0.0, 1, 0, 1]) * top
        corners = torch.where(level == place, moved, corners)
        top += features.shape[2] + 2 * border
    images = torch.arange(batch).float().repeat_interleave(count)[:, None]
    rois = torch.cat([images, corners.flatten(0, 1)], 1)
    pooled = torchvision.ops.roi_align(torch.cat(framed, 2), rois, bins, 1.0, 2, aligned)
    return pooled.permute(0, 2, 3, 1).unflatten(0, (batch, count))


def _ints(*values: int) -> Value:
    return op.Constant(value_ints=values)


def _float(value: float) -> Value:
    return op.Constant(value_float=value)


def _gelu(x: Value, approximate: str = "none") -> Value:
    """With the half last. OpenCV crashes on the exporter's own order of the products."""
    if approximate == "tanh":
        cubic = op.Add(x, op.Mul(op.Pow(x, _float(3.0)), _float(0.044715)))
        step = op.Tanh(op.Mul(cubic, _float(math.sqrt(2 / math.pi))))
    else:
        step = op.Erf(op.Div(x, _float(math.sqrt(2))))
    return op.Mul(op.Mul(x, op.Add(step, _float(1.0))), _float(0.5))


def _hard_sigmoid(x: Value) -> Value:
    """Spelled out. OpenCV takes any product with the operator, such as a channel gate, for a hard swish."""
    return op.Clip(op.Add(op.Mul(x, _float(1 / 6)), _float(0.5)), _float(0.0), _float(1.0))


def _nms(boxes: Value, scores: Value, valid: Value, groups: Value, threshold: float, limit: int) -> Value:
    """`ops.nms`, an image at a time."""
    # Valid scores become positive and the others zero, since OpenCV takes no negative threshold.
    zero = _float(0.0)
    lifted = op.Sub(scores, op.Min(op.ReduceMin(scores, _ints(1)), zero))
    scores = op.Where(valid, op.Max(lifted, _float(1e-30)), zero)
    rows = []
    for image in range(boxes.shape[0]):
        own = (op.Gather(part, op.Constant(value_int=image)) for part in (boxes, scores, groups))
        found = survivors(*own, _ints(limit), op.Constant(value_floats=[threshold]))
        padded = op.Gather(op.Concat(found, _ints(*[-1] * limit), axis=0), _ints(*range(limit)))
        rows.append(op.Reshape(padded, _ints(1, limit)))
    places = op.Concat(*rows, axis=0)
    return op.Max(places, _ints(0)), op.GreaterOrEqual(places, _ints(0))
