"""The ONNX model as OpenVINO's pair of files."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import openvino
from openvino import opset13

from frcnn.inference.runtimes import MIN_SCORE, expose_min_score

_LAYERS = ("Convolution", "GroupConvolution", "MatMul")


def write_openvino(onnx_model: Any, path: Path, float32: bool = False) -> None:
    """With `float32`, frcnn will not run its layers in bfloat16."""
    # Read as a constant, the lowest score would be copied into the loops, where frcnn could not change it.
    onnx_model = deepcopy(onnx_model)
    min_score = opset13.constant(expose_min_score(onnx_model), name=MIN_SCORE)
    model = openvino.Core().read_model(onnx_model.SerializeToString())
    exposed = model.get_parameters()[-1]
    exposed.output(0).replace(min_score.output(0))
    model.remove_parameter(exposed)
    for part in list(_with_loop_bodies(model)):
        _antialias(part)
        _keep_geometry_exact(part)
    notes = {entry.key: entry.value for entry in onnx_model.metadata_props}
    if float32:
        notes["precision"] = "float32"
    for key, value in notes.items():
        model.set_rt_info(value, ["frcnn", key])
    openvino.save_model(model, path, compress_to_fp16=False)


def _with_loop_bodies(model: Any) -> Iterator[Any]:
    yield model
    for node in model.get_ops():
        if node.get_type_name() == "Loop":
            yield from _with_loop_bodies(node.get_function())


def _antialias(model: Any) -> None:
    """OpenVINO ignores ONNX's antialiasing, but has Pillow's filter."""
    for node in model.get_ops():
        if node.get_type_name() == "Interpolate" and node.get_attributes()["antialias"]:
            rows, shape = node.input_values()[:2]  # [1, 1, R, W], of which only W changes
            # Its kernel vectorises over channels alone, so the rows stand in for them.
            columns = opset13.transpose(rows, np.array([0, 3, 1, 2]))  # [1, W, 1, R]
            sides = opset13.gather(shape, np.array([3, 1]), 0)
            resized = opset13.interpolate(columns, sides, "bilinear_pillow", "sizes", axes=np.array([1, 2]))
            node.output(0).replace(opset13.transpose(resized, np.array([0, 2, 3, 1])).output(0))


def _keep_geometry_exact(model: Any) -> None:
    """Marks all that follows the layers. ARM and GPUs would use float16, where a box's area overflows."""
    waiting = list(model.get_results())
    while waiting:
        node = waiting.pop()
        if node.get_type_name() not in _LAYERS and "precise_0" not in node.get_rt_info():
            node.get_rt_info()["precise_0"] = ""
            if node.get_type_name() != "ShapeOf":
                waiting += [value.get_node() for value in node.input_values()]
