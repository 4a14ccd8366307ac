"""The built-in models: an architecture, and the recipe that trains it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    backbone: str  # timm's name
    channels: int
    head_width: int
    proposals: int  # at least; crowded images raise it
    image_sizes: tuple[int, int]  # the range that the long side is chosen from
    object_side: int  # within that range, small objects are scaled to this many pixels

    batch: int
    regions: int  # that the head trains on in an image, at least
    lr: float
    frozen_stride: int  # pretrained layers up to this stride do not train
    steps: int  # roughly the length of a run, when none is given


PRESETS = {
    "small": Preset(
        backbone="resnet18.tv_in1k",
        channels=96,
        head_width=512,
        proposals=300,
        image_sizes=(320, 512),
        object_side=24,
        batch=4,
        regions=128,
        lr=1e-3,
        frozen_stride=4,
        steps=2000,
    ),
    "base": Preset(
        backbone="convnext_tiny.in12k_ft_in1k",
        channels=192,
        head_width=1024,
        proposals=500,
        image_sizes=(512, 1024),
        object_side=32,
        batch=8,
        regions=256,
        lr=5e-4,
        frozen_stride=0,
        steps=3000,
    ),
}


def default_preset(device_type: str) -> str:
    return "base" if device_type == "cuda" else "small"
