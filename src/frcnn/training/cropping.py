"""Decides whether a set is trained on in crops, and at what scale."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frcnn.config import TrainSettings
from frcnn.data.dataset import Kind, Sample
from frcnn.data.tiling import Tiling
from frcnn.model.backbone import required_side
from frcnn.model.spec import ModelSpec
from frcnn.structures import padded_side
from frcnn.weights.presets import PRESETS, Preset

_LARGEST_TILE = 1024  # in the network's pixels
_LEAST_GAIN = 1.5  # in scale: for less, tiles are not worth their cost
_UNSEEN_GROWTH = 1.2  # new images may hold larger objects than training's


class Cropping(NamedTuple):
    tiling: Tiling
    side: int  # of a training crop, in the network's pixels
    most_objects: int  # in a whole image


def choose_cropping(
    start: ModelSpec, preset: Preset, samples: list[Sample], settings: TrainSettings
) -> Cropping | None:
    """`start` is the preset's spec or a trained model's. None means that images are resized whole."""
    if settings.tile == 0:
        return None
    sizes = np.concatenate([(s.boxes[:, 2:] - s.boxes[:, :2])[s.kinds == Kind.PLAIN] for s in samples])
    long_sides = np.concatenate(
        [np.full((s.kinds == Kind.PLAIN).sum(), max(s.width, s.height)) for s in samples]
    )
    sides, tile = np.sqrt(sizes.prod(1)), settings.tile or start.tile
    guide = preset if preset.object_side else PRESETS["base"]  # the reference presets have no such rules
    scale = min(1, guide.object_side / float(np.quantile(sides, 0.05)))
    if not tile:
        whole_scales = preset.image_sizes[1] / long_sides
        too_small = np.median(sides * whole_scales) < preset.object_side
        if settings.imgsz or not too_small or scale < _LEAST_GAIN * np.median(whole_scales):
            return None

    largest = _UNSEEN_GROWTH * float(sizes.max())

    def crop_side(scale: float) -> int:
        return padded_side(float(np.clip(2 * largest * scale, *guide.image_sizes)))

    if settings.imgsz:
        side = settings.imgsz
    elif start.backbone_side or (start.tile and not settings.tile):
        side = start.image_size
    elif tile:
        side = padded_side(float(np.clip(tile * scale, guide.image_sizes[0], _LARGEST_TILE)))
    else:
        side = min(2 * crop_side(scale), _LARGEST_TILE)
    # A backbone that runs at one size pads every crop to a tile.
    one_size = start.backbone_side or (
        not start.classes
        and not start.backbone_taps
        and required_side(settings.backbone or start.backbone, side)
    )
    if one_size and not (settings.imgsz or tile or start.backbone_side):
        side = crop_side(scale)
    tiling = Tiling(tile or round(side / scale), side, None)
    tiling = replace(tiling, largest_object=round(largest * tiling.scale, 1))
    crop = side if one_size else min(side, crop_side(tiling.scale))
    return Cropping(tiling, crop, max(len(sample.boxes) for sample in samples))
