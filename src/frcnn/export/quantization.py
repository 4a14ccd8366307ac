"""Quantizes a network's heavy layers to int8 weights and inputs, with ONNX Runtime's quantizer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxruntime import quantization
from torch import nn

from frcnn.export.onnx_network import network_graph
from frcnn.inference.preprocess import Prepared
from frcnn.model.faster_rcnn import FasterRcnn

_LAYERS = ["Conv", "Gemm", "MatMul"]
_BETWEEN_LAYERS = ["Add", "Relu", "MaxPool"]


class _Feeds(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Iterator[Prepared]) -> None:
        self.inputs = inputs

    def get_next(self) -> dict[str, Any] | None:
        for item in self.inputs:
            feed = {"pixels": item.pixels, "size": item.size, "least_score": 0.5}
            return {name: np.array(value, np.float32) for name, value in feed.items()}
        return None


def int8_graph(model: FasterRcnn, inputs: Iterator[Prepared], runtime: str, scratch: Path) -> Any:
    """As `network_graph`, for "onnx" or "openvino". The layers that give scores and deltas keep floats."""
    network = network_graph(model)
    # So does the first, which is cheap, and would lose more accuracy than all the others together.
    exact = {next(node for node in network.graph if node.op_type in _LAYERS)}
    exact |= _after_the_hidden_layers(network.graph)
    kinds = _LAYERS + _BETWEEN_LAYERS
    if any(isinstance(layer, nn.LayerNorm) for layer in model.modules()):
        # A ConvNeXt's running sum has a few very large channels, and 8 bits would flatten the others.
        kinds = _LAYERS
        exact |= {node for node in network.graph if node.attributes.get_int("group", 1) > 1}
    # OpenVINO's int8 convolution can return floats, which saves a rounding. ONNX Runtime's cannot.
    float_outputs = ["Conv"] if runtime == "openvino" else []
    quantization.quantize_static(
        ir.to_proto(network),
        scratch / "int8.onnx",
        _Feeds(inputs),
        op_types_to_quantize=kinds,
        nodes_to_exclude=[node.name for node in exact],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,  # processors without VNNI overflow on full 8-bit weights
        extra_options={"OpTypesToExcludeOutputQuantization": float_outputs},
    )
    return ir.load(scratch / "int8.onnx")


def _after_the_hidden_layers(graph: Any) -> set[Any]:
    found = set()
    waiting = [result.producer() for result in graph.outputs]
    while waiting:
        node = waiting.pop()
        if node not in found:
            found.add(node)
            if node.op_type not in _LAYERS:
                waiting += node.predecessors()
    return found
