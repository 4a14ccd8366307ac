"""The traced network in standard ONNX operators."""

from collections.abc import Sequence
from typing import Any

import torch
from onnxscript import opset18 as op

from frcnn.export.onnx_frame import survivors
from frcnn.export.program import trace
from frcnn.model.faster_rcnn import FasterRcnn

Value = Any  # a tensor of the graph


def network_graph(model: FasterRcnn) -> Any:
    """An `onnx_ir.Model` with the inputs and results of `program.trace`."""
    own_operators: Any = {torch.ops.frcnn.nms.default: _nms, torch.ops.frcnn.roi_align.default: _roi_align}
    program = torch.onnx.export(
        trace(model, for_onnx=True),
        input_names=["pixels", "size", "least_score"],
        opset_version=op.version,
        custom_translation_table=own_operators,
        verbose=False,
    )
    assert program is not None
    return program.model


def _ints(*values: int) -> Value:
    return op.Constant(value_ints=values)


def _places(mask: Value) -> Value:
    """[1, N] bool -> [true ones] int64"""
    return op.Reshape(op.NonZero(op.Reshape(mask, _ints(-1))), _ints(-1))


def _nms(boxes: Value, scores: Value, valid: Value, groups: Value, threshold: float, limit: int) -> Value:
    """`ops.nms` for a batch of one."""
    tried = _places(valid)
    rows = (op.Gather(op.Squeeze(part, _ints(0)), tried) for part in (boxes, scores, groups))
    places = op.Gather(tried, survivors(*rows, _ints(limit), op.Constant(value_floats=[threshold])))
    padded = op.Slice(op.Concat(places, _ints(*[0] * limit), axis=0), _ints(0), _ints(limit))
    kept = op.Less(_ints(*range(limit)), op.Shape(places))
    return op.Reshape(padded, _ints(1, limit)), op.Reshape(kept, _ints(1, limit))


def _roi_align(
    maps: Sequence[Value], strides: Sequence[int], boxes: Value, levels: Value, bins: int, aligned: bool
) -> Value:
    """`ops.roi_align` for a batch of one: each map pools its own boxes, which are then put back in order."""
    count = boxes.shape[1]
    channels = maps[0].shape[1]
    owners = [_places(op.Equal(levels, _ints(level))) for level in range(len(maps))]
    parts = [
        op.RoiAlign(
            features,
            op.Gather(op.Reshape(boxes, _ints(count, 4)), own),
            op.Mul(own, _ints(0)),
            coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
            output_height=bins,
            output_width=bins,
            sampling_ratio=2,
            spatial_scale=1 / stride,
        )
        for features, stride, own in zip(maps, strides, owners, strict=True)
    ]
    pooled = op.Concat(*(op.Transpose(part, perm=[0, 2, 3, 1]) for part in parts), axis=0)
    order = op.ScatterElements(_ints(*[0] * count), op.Concat(*owners, axis=0), _ints(*range(count)))
    return op.Reshape(op.Gather(pooled, order), _ints(1, count, bins, bins, channels))
