"""Starting points for a model: a preset's spec, and weights taken over from another network."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.model.timm_models import Pretrained, create_timm_model, published_config
from frcnn.weights.presets import PRESETS


def preset_spec(name: str, weights: str | None = None) -> ModelSpec:
    """A preset's spec, for its own backbone weights or for the timm weights named."""
    spec = PRESETS[name].spec
    weights = weights or spec.backbone
    published = published_config(weights)
    architecture = weights.partition(".")[0]
    own = spec.backbone.partition(".")[0]
    if spec.backbone_taps and architecture != own:
        raise FrcnnError(
            f"preset {name} reads particular layers of {own}, so its backbone cannot be {weights}"
        )
    mean = list(published.mean)
    std = list(published.std)
    foundation = spec.foundation and spec.foundation.partition(".")[0]
    return replace(
        spec, preset=name, backbone=architecture, foundation=foundation, pixel_mean=mean, pixel_std=std
    )


def layers_of(module: nn.Module) -> list[nn.Module]:
    """The layers that hold weights, in order."""
    return [layer for layer in module.modules() if any(True for _ in layer.parameters(recurse=False))]


def channels_last_columns(weight: Tensor, channels: int) -> Tensor:
    """A linear layer's weight for RoIs flattened channel first, for RoIs flattened channel last."""
    return weight.reshape(len(weight), channels, -1).transpose(1, 2).flatten(1)


def load_vgg_head(model: FasterRcnn, pretrained: Pretrained) -> None:
    """ImageNet's fc6 and fc7, which timm keeps as convolutions."""
    assert model.head is not None
    sources = layers_of(create_timm_model(model.spec.backbone, pretrained).get_submodule("pre_logits"))
    for layer, source in zip(layers_of(model.head.hidden), sources, strict=True):
        state = source.state_dict()
        state["weight"] = channels_last_columns(state["weight"], state["weight"].shape[1])
        layer.load_state_dict(state)


@torch.no_grad()
def carry_over(trained: FasterRcnn, spec: ModelSpec) -> FasterRcnn:
    """A copy of a model for other classes. A class that it knows by name keeps what it learned."""
    model = FasterRcnn(spec)
    weights = trained.state_dict()
    old = trained.spec.classes
    known = {row: old.index(name) for row, name in enumerate(spec.classes) if name in old}
    for name, fresh in model.state_dict().items():
        if name.startswith("head.classify."):
            rows = {**known, -1: -1}  # background is last
            group = 1
        elif name.startswith("head.refine.") and spec.class_boxes:
            rows = known
            group = 4
        else:
            continue
        learned = weights[name].cpu().unflatten(0, (-1, group))
        fresh.unflatten(0, (-1, group))[list(rows)] = learned[list(rows.values())]
        weights[name] = fresh
    model.load_state_dict(weights)
    return model
