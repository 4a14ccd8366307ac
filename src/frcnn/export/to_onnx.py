"""The whole ONNX model: the network set into its frame, with the model's description."""

import json
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from frcnn import __version__
from frcnn.export.onnx_frame import HOLE, frame
from frcnn.inference.runtimes import MIN_SCORE
from frcnn.model.spec import ModelSpec
from frcnn.weights.header import describe

_IR_VERSION = 8  # the oldest that has these operators, for older runtimes


def description(spec: ModelSpec) -> dict[str, str]:
    thresholds = spec.thresholds_of(spec.classes).astype(float).round(4).tolist()
    own = {
        "classes": json.dumps(spec.classes),
        "confidence": str(spec.confidence),
        "thresholds": json.dumps(thresholds),
    }
    return describe(spec) | own


def framed(network: Any, spec: ModelSpec) -> Any:
    """Takes `network`, an `onnx_ir.Model`, apart. Returns a ModelProto."""
    model = ir.from_proto(frame(spec))
    passes.InlinePass()(model)
    _fill(next(node for node in model.graph.all_nodes() if node.domain == HOLE.domain), network.graph)
    passes.NameFixPass()(model)
    return finished(model, spec)


def finished(model: Any, spec: ModelSpec) -> Any:
    """From an `onnx_ir.Model` whose last input is the lowest score, to a ModelProto that holds that score."""
    optimizer.optimize(model)
    threshold = model.graph.inputs.pop()
    threshold.name = MIN_SCORE
    threshold.const_value = ir.tensor(np.float32(spec.default_min_score))
    model.graph.register_initializer(threshold)
    model.graph.name = "frcnn"
    model.ir_version = _IR_VERSION
    model.producer_name = "frcnn"
    model.producer_version = __version__
    model.metadata_props.update(description(spec))
    # The exporter notes each node's source file, which would tell the recipient about the owner's machine.
    passes.ClearMetadataAndDocStringPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    return ir.to_proto(model)


def _fill(hole: Any, graph: Any) -> None:
    nodes = list(graph)
    results = list(graph.outputs)
    weights = list(graph.initializers.values())
    ir.convenience.replace_all_uses_with(graph.inputs, hole.inputs)
    graph.outputs.clear()
    graph.initializers.clear()
    graph.remove(nodes)
    for weight in weights:
        hole.graph.register_initializer(weight)
    ir.convenience.replace_nodes_and_values(hole.graph, hole, [hole], nodes, hole.outputs, results)
