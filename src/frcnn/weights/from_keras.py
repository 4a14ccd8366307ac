"""The `RPN.h5` of the Keras tutorial "RPN on your own data", moved into the `rpn-vgg16` preset."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor

from frcnn.errors import FrcnnError, first_line
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.weights.transfer import layers_of, preset_spec

# The file does not hold its anchors. These are the tutorial's, as width and height at 512 px.
TUTORIAL_ANCHORS = [
    *([45.5, 48.47058824], [48.5, 105.17647059], [91.5, 76.23529412], [60.0, 103.52941177], [112.25, 48.0]),
    *([75.0, 96.0], [24.0, 26.82352941], [107.0, 61.17647059], [87.0, 26.35294118]),
]
_LAYERS = [
    *(f"conv{block}_{n}" for block, depth in enumerate([2, 2, 3, 3, 3], 1) for n in range(1, depth + 1)),
    *("rpn_conv1", "rpn_conv2", "bbox_conv", "score_conv"),
]


def convert_keras(path: Path, names: list[str] | None, anchors: list[list[float]] | None) -> FasterRcnn:
    anchors = anchors or TUTORIAL_ANCHORS
    if names and len(names) != 1:
        raise FrcnnError(f"{path}: this network has one class, but {len(names)} names were given")
    *plain, boxes, scores = _read_layers(path)
    if (len(boxes["weight"]), len(scores["weight"])) != (4 * len(anchors), 2 * len(anchors)):
        raise FrcnnError(
            f"{path}: bbox_conv has {len(boxes['weight'])} outputs, not 4 for each of {len(anchors)} anchors"
        )
    spec = replace(
        preset_spec("rpn-vgg16"),
        classes=names or ["target"],
        resize="stretch",
        pixel_mean=[0.0] * 3,
        pixel_std=[1.0] * 3,
        anchors=[anchors],
        detection_nms_iou=0.1,
    )
    model = FasterRcnn(spec).eval()

    plain[0]["weight"] = plain[0]["weight"].flip(1)  # it was fed BGR
    # A softmax over two logits is the sigmoid of their difference.
    logits = scores["weight"].unflatten(0, (-1, 2)).diff(dim=1)
    if logits.shape[2:] != boxes["weight"].shape[1:]:
        raise FrcnnError(f"{path}: bbox_conv and score_conv do not take the same input")
    weight = torch.cat([logits, boxes["weight"].unflatten(0, (-1, 4))], 1).flatten(0, 1)
    output = {"weight": weight, "bias": torch.zeros(len(weight))}
    for name, layer, state in zip(_LAYERS, layers_of(model), [*plain, output], strict=False):
        found = _shapes(state)
        needed = _shapes(layer.state_dict())
        if found != needed:
            raise FrcnnError(f"{path}: {name} has {found}, where the tutorial's network has {needed}")
        layer.load_state_dict(state)
    if "bias" in boxes | scores:
        raise FrcnnError(f"{path}: bbox_conv or score_conv has a bias, unlike in the tutorial's network")
    return model


def _shapes(state: dict[str, Tensor]) -> dict[str, list[int]]:
    return {key: list(value.shape) for key, value in state.items()}


def _read_layers(path: Path) -> list[dict[str, Tensor]]:
    """Each convolution's weights in PyTorch's layout, in the order of `_LAYERS`."""
    layers: dict[str, dict[str, Tensor]] = {}

    def visit(key: str, node: Any) -> None:
        # Keras 2 writes conv2d_3/rpn/conv2d_3/kernel:0, and Keras 3 conv2_2/vars/0 or layers/conv2d_3/vars/0.
        found = re.search(r"([^/]+)/(kernel:0|bias:0|vars/\d)$", key)
        if found and isinstance(node, h5py.Dataset) and not key.startswith("optimizer"):
            values = torch.tensor(node[()], dtype=torch.float32)
            state = {"weight": values.permute(3, 2, 0, 1)} if values.ndim == 4 else {"bias": values}
            layers.setdefault(found[1], {}).update(state)

    try:
        with h5py.File(path, "r") as file:
            file.visititems(visit)
    except (OSError, RuntimeError, TypeError) as error:
        raise FrcnnError(f"{path}: cannot read the HDF5 file: {first_line(error)}") from None
    convolutions = {name: state for name, state in layers.items() if "weight" in state}
    if len(convolutions) != len(_LAYERS) or len(layers) != len(_LAYERS):
        raise FrcnnError(
            f"{path}: it has {len(layers)} layers with weights, {len(convolutions)} of them convolutions; "
            f"the tutorial's network has {len(_LAYERS)} convolutions and nothing else"
        )

    def place(name: str) -> int:
        """Keras numbers the layers that have no name in the order of their making."""
        if name in _LAYERS:
            return _LAYERS.index(name)
        return int(re.sub(r"\D", "", name.removeprefix("conv2d")) or 0)

    return [convolutions[name] for name in sorted(convolutions, key=place)]
