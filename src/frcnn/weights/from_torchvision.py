"""The weights of torchvision's three Faster R-CNNs, moved into the matching presets."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import get_model, get_model_weights

from frcnn.errors import FrcnnError, first_line
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.utils.console import log
from frcnn.weights.presets import PRESETS
from frcnn.weights.transfer import channels_last_columns, layers_of, preset_spec

# Each preset's name in torchvision.
BUILDERS = {name: preset.torchvision_name for name, preset in PRESETS.items() if preset.torchvision_name}
_CLASS_LAYER = "roi_heads.box_predictor.cls_score.weight"
_COCO_OUTPUTS = 91
_KURTOSIS_OF_LONG_TRAINING = 2.5  # uniform weights have 1.8, and normal ones 3


def fetch_coco(preset: str) -> FasterRcnn:
    if preset not in BUILDERS:
        raise FrcnnError(f"there are COCO weights for {', '.join(BUILDERS)}, but not for {preset}")
    weights = get_model_weights(BUILDERS[preset])["COCO_V1"]
    try:
        state = weights.get_state_dict(progress=True, check_hash=True, weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise FrcnnError(
            f"could not get {weights.url} ({first_line(error)}); connect once, or bring that file here and "
            "run `frcnn import` on it"
        ) from error
    return convert_state(state, None, weights.url, start="coco")


def read_state(path: Path) -> dict[str, Tensor]:
    """A state dict, alone or in a training checkpoint. No code in the file is run."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # the restricted unpickler fails in many ways on a foreign file
        raise FrcnnError(
            f"{path}: neither a Keras HDF5 file nor a PyTorch file of plain weights; for a whole pickled "
            "model, save model.state_dict() in its place"
        ) from error
    inner = content.values() if isinstance(content, dict) else []
    for candidate in (content, *inner):
        if isinstance(candidate, dict):
            for key in candidate:
                if isinstance(key, str) and key.endswith(_CLASS_LAYER):  # wrappers add `module.` or `model.`
                    prefix = key.removesuffix(_CLASS_LAYER)
                    return {k.removeprefix(prefix): v for k, v in candidate.items() if k.startswith(prefix)}
    raise FrcnnError(f"{path}: not the weights of a torchvision Faster R-CNN: there is no {_CLASS_LAYER}")


def convert_state(
    state: dict[str, Tensor], names: list[str] | None, source: str, start: str | None = None
) -> FasterRcnn:
    """`names` may start with the background's. `source` names the weights in messages."""
    if "backbone.body.conv1.weight" not in state:
        preset = "mobilenet-fpn"
    else:
        preset = "resnet50-fpn" if "roi_heads.box_head.fc6.weight" in state else "resnet50-fpn-v2"
    count = len(state[_CLASS_LAYER]) - 1
    theirs = _filled_original(preset, state, count, source)
    is_frozen = preset == "resnet50-fpn" and "backbone.body.bn1.num_batches_tracked" not in state
    # torchvision sets the frozen batch norm's eps to 0 when it loads the COCO weights. torch refuses 0.
    eps = 1e-20 if is_frozen and _started_from_coco(state, start, source) else None
    spec = replace(
        preset_spec(preset),
        classes=_class_names(names, count, source),
        backbone_norm_eps=eps,
    )
    model = FasterRcnn(spec).eval()
    assert model.head is not None

    rpn = theirs.rpn.head
    heads = theirs.roi_heads
    first_linear = next(layer for layer in heads.box_head.modules() if isinstance(layer, nn.Linear))
    first_linear.weight.data = channels_last_columns(first_linear.weight.data, spec.channels)
    ours = [model.backbone, model.neck, model.rpn.hidden, model.head.convs, model.head.hidden]
    originals = [theirs.backbone, rpn.conv, heads.box_head]
    pairs = zip(layers_of(nn.ModuleList(ours)), layers_of(nn.ModuleList(originals)), strict=True)
    for layer, original in pairs:
        layer.load_state_dict(original.state_dict())
    for name in ("weight", "bias"):
        logits, deltas = getattr(rpn.cls_logits, name).data, getattr(rpn.bbox_pred, name).data
        converted = {
            model.rpn.output: torch.cat([logits[:, None], deltas.unflatten(0, (-1, 4))], 1).flatten(0, 1),
            # Background is their first class and our last, and has no box here.
            model.head.classify: getattr(heads.box_predictor.cls_score, name).data.roll(-1, 0),
            model.head.refine: getattr(heads.box_predictor.bbox_pred, name).data[4:],
        }
        for target, values in converted.items():
            getattr(target, name).data.copy_(values)
    return model


def _started_from_coco(state: dict[str, Tensor], start: str | None, source: str) -> bool:
    """A state dict does not say. But a new head's weights are uniform, and long training changes that."""
    if start:
        return start == "coco"
    weights = state["roi_heads.box_head.fc6.weight"].float()
    kurtosis = float(weights.pow(4).mean() / weights.square().mean().square())
    from_coco = kurtosis > _KURTOSIS_OF_LONG_TRAINING or len(state[_CLASS_LAYER]) == _COCO_OUTPUTS
    found, other = ("the COCO weights", "imagenet") if from_coco else ("an ImageNet backbone", "coco")
    log.info(f"{source} looks as if its training began from {found}; if not, add --start {other}")
    return from_coco


def _filled_original(preset: str, state: dict[str, Tensor], count: int, source: str) -> Any:
    """torchvision's own model, because its loader knows the keys of its older versions."""
    original = get_model(BUILDERS[preset], weights=None, weights_backbone=None, num_classes=count + 1)
    try:
        missing, unexpected = original.load_state_dict(dict(state), strict=False)
        faults = [f"{key} is missing" for key in missing] + [f"{key} has no place" for key in unexpected]
    except RuntimeError as error:
        faults = [line.strip() for line in str(error).splitlines()[1:]]
    if faults:
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        raise FrcnnError(
            f"{source}: it does not fit {preset}, the nearest of {', '.join(BUILDERS)}: {faults[0]}{more}"
        )
    return original


def _class_names(names: list[str] | None, count: int, source: str) -> list[str]:
    if names is None:
        coco = get_model_weights(BUILDERS["resnet50-fpn"])["COCO_V1"].meta["categories"]
        names = coco if len(coco) == count + 1 else [str(number) for number in range(count)]
    if len(names) not in (count, count + 1):
        raise FrcnnError(
            f"{source}: it has {count} classes besides the background, but {len(names)} names were given"
        )
    return [f"unused-{i}" if name == "N/A" else name for i, name in enumerate(names[-count:], 1)]
