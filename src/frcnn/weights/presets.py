"""The built-in models: an architecture, and the recipe that trains it. A new one is one entry here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from frcnn.model.loss_config import LossConfig
from frcnn.model.spec import ModelSpec
from frcnn.utils.stored import stored_as


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are frcnn's own; the reference presets depart from them."""

    loss: LossConfig = field(metadata=stored_as("objective"))
    batch: int
    steps: int  # roughly the length of a run, when none is given
    optimizer: Literal["adamw", "sgd"] = field(default="adamw", metadata=stored_as("optimiser"))
    lr: float
    backbone_lr_share: float | None = None  # None: by whether the backbone has batch norm
    weight_decay: float = 0.05
    beta2: float = 0.999  # AdamW's
    # Shares of the run at which the learning rate falls tenfold. None: a cosine.
    lr_drops: tuple[float, ...] | None = field(default=None, metadata=stored_as("rate_drops"))
    frozen_stride: int = 0  # pretrained layers up to this stride do not train
    frozen_batch_norm: bool = field(default=False, metadata=stored_as("frozen_norms"))  # in the backbone
    augment: bool = True  # beyond mirroring
    ema: bool = field(default=True, metadata=stored_as("average"))  # validate and save an EMA of the weights


@dataclass(frozen=True, kw_only=True)
class Preset:
    spec: ModelSpec  # its backbone names the weights too; empty strides and anchors come from the data
    recipe: Recipe
    # Where the spec has no image size, it is chosen in this range to give small objects `object_side` pixels.
    image_sizes: tuple[int, int] = (0, 0)
    object_side: int = 0
    torchvision_name: str | None = None  # of the same model there, whose COCO weights it can load


def three_ratios(sides: Sequence[int], even: bool = False) -> list[list[float]]:
    """Wide, square and tall anchors of each side. torchvision rounds them to even lengths."""
    shapes = [[side / ratio**0.5, side * ratio**0.5] for ratio in (0.5, 1, 2) for side in sides]
    return [[2 * round(length / 2) if even else round(length, 1) for length in shape] for shape in shapes]


_SIDES = (32, 64, 128, 256, 512)
_RESNET50_FPN = Preset(
    torchvision_name="fasterrcnn_resnet50_fpn",
    spec=ModelSpec(
        image_size=1333,
        short_side=800,
        resize="torchvision",
        backbone="resnet50.tv_in1k",
        pyramid_norms="none",
        strides=[4, 8, 16, 32],
        channels=256,
        anchors=[three_ratios([side], even=True) for side in _SIDES],
        anchor_offset=0,
        candidates=1000,
        proposals=1000,
        head_width=1024,
        aligned_pooling=False,
        class_boxes=True,
    ),
    recipe=Recipe(
        loss=LossConfig(
            positive_iou=0.7,
            candidates=2000,
            proposals=2000,
            rois=512,
            positive_share=0.25,
            rpn_box_beta=1 / 9,
            head_box_beta=1 / 9,
            box_loss_per_positive=False,
            head_box_weight=1,
        ),
        batch=4,
        steps=3000,
        optimizer="sgd",
        lr=0.005,
        backbone_lr_share=1,
        weight_decay=1e-4,
        lr_drops=(16 / 26, 22 / 26),
        frozen_stride=4,
        frozen_batch_norm=True,
        augment=False,
        ema=False,
    ),
)

_SMALL = Preset(
    spec=ModelSpec(
        backbone="convnext_pico.d1_in1k",
        channels=96,
        head_width=512,
        head_passes=2,
        proposals=300,
        vote_iou=0.6,
    ),
    recipe=Recipe(
        loss=LossConfig(jittered_rois=64), batch=4, steps=2000, lr=1e-3, beta2=0.95, frozen_stride=4
    ),
    image_sizes=(320, 512),
    object_side=24,
)

PRESETS = {
    "small": _SMALL,
    "medium": replace(_SMALL, spec=replace(_SMALL.spec, foundation="vit_small_patch14_dinov2.lvd142m")),
    "base": Preset(
        spec=replace(
            _SMALL.spec, backbone="convnext_tiny.in12k_ft_in1k", channels=192, head_width=1024, proposals=500
        ),
        recipe=Recipe(loss=LossConfig(rois=256, jittered_rois=128), batch=8, steps=3000, lr=5e-4, beta2=0.95),
        image_sizes=(512, 1024),
        object_side=32,
    ),
    "resnet50-fpn": _RESNET50_FPN,
    "resnet50-fpn-v2": Preset(
        torchvision_name="fasterrcnn_resnet50_fpn_v2",
        spec=replace(_RESNET50_FPN.spec, pyramid_norms="all", rpn_layers=2, head_convs=4, head_layers=1),
        recipe=replace(_RESNET50_FPN.recipe, frozen_batch_norm=False),
    ),
    "mobilenet-fpn": Preset(
        torchvision_name="fasterrcnn_mobilenet_v3_large_fpn",
        spec=replace(
            _RESNET50_FPN.spec,
            backbone="mobilenetv3_large_100.ra_in1k",
            backbone_taps=["blocks.5.0", "blocks.6.0"],
            strides=[32, 32],
            anchors=[three_ratios(_SIDES, even=True)] * 3,
            min_proposal_score=0.05,
        ),
        recipe=replace(_RESNET50_FPN.recipe, frozen_stride=8),
    ),
    "vgg16": Preset(
        spec=ModelSpec(
            image_size=1000,
            short_side=600,
            backbone="vgg16.tv_in1k",
            backbone_taps=["features.29"],
            neck="none",
            strides=[16],
            channels=512,
            anchors=[three_ratios([128, 256, 512])],
            candidates=6000,
            proposals=300,
            head_width=4096,
            head_dropout=0.5,
            class_boxes=True,
            detection_nms_iou=0.3,
        ),
        recipe=replace(
            _RESNET50_FPN.recipe,
            loss=replace(_RESNET50_FPN.recipe.loss, candidates=12000, rois=128, head_box_beta=1),
            batch=1,
            steps=7000,
            lr=1e-3,
            weight_decay=5e-4,
            lr_drops=(5 / 7,),
            frozen_stride=2,
        ),
    ),
    "rpn-vgg16": Preset(
        spec=ModelSpec(
            image_size=512,
            backbone="vgg16.tv_in1k",
            backbone_taps=["features.16", "features.23", "features.29"],
            neck="joined",
            strides=[16],
            channels=1280,
            rpn_layers=0,
            rpn_shifts_corner=True,
            proposals=0,
            head_width=None,
        ),
        recipe=Recipe(
            loss=LossConfig(
                positive_iou=0.5, negative_iou=0.1, anchors=None, moves_undecided=True, rpn_box_beta=1
            ),
            batch=4,
            steps=2000,
            lr=1e-4,
            backbone_lr_share=1,
            weight_decay=0,
            frozen_stride=2,
            augment=False,
            ema=False,
        ),
    ),
}


def default_preset(device_type: str) -> str:
    return "base" if device_type == "cuda" else "small"
