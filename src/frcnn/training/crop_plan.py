"""Decides whether a set is trained on in crops, and at what scale."""

from typing import NamedTuple

import numpy as np

from frcnn.config import SizeOptions
from frcnn.datasets.dataset import Kind, Sample
from frcnn.images.sizes import padded_side
from frcnn.images.tiling import CROP_SHARE, Tiling
from frcnn.model.spec import ModelSpec
from frcnn.weights.presets import PRESETS, Preset

_LARGEST_TILE = 1024  # in the network's pixels
_LEAST_GAIN = 1.5  # in scale: for less, tiles are not worth their cost
_LARGEST_TYPICAL = 3  # times the target size: a few specks must not set the scale for all
_UNSEEN_GROWTH = 1.2  # new images may hold larger objects than training's


class Cropping(NamedTuple):
    tiling: Tiling
    side: int  # of a training crop, in the network's pixels
    most_objects: int = 0  # in a whole image


class _Objects:
    """The training objects, in the originals' pixels."""

    def __init__(self, samples: list[Sample]) -> None:
        sizes = [(own.boxes[:, 2:] - own.boxes[:, :2])[own.kinds == Kind.PLAIN] for own in samples]
        self.image_sides = np.repeat([max(own.width, own.height) for own in samples], list(map(len, sizes)))
        self.sides = np.sqrt(np.concatenate(sizes).prod(1))
        self.largest = _UNSEEN_GROWTH * float(np.concatenate(sizes).max())

    def scale_for(self, preset: Preset) -> float:
        small, typical = np.quantile(self.sides, [0.05, 0.5])
        return float(min(1, preset.object_side / small, _LARGEST_TYPICAL * preset.object_side / typical))

    def need_tiles(self, preset: Preset) -> bool:
        whole_scales = preset.image_sizes[1] / self.image_sides
        too_small = np.median(self.sides * whole_scales) < preset.object_side
        return bool(too_small and self.scale_for(preset) >= _LEAST_GAIN * np.median(whole_scales))

    def crop_side(self, preset: Preset, scale: float) -> int:
        return padded_side(float(np.clip(2 * self.largest * scale, *preset.image_sizes)))


def choose_cropping(
    start: ModelSpec, samples: list[Sample], options: SizeOptions, backbone: str | None = None
) -> Cropping | None:
    """`start` is a preset's spec or a trained model's. None means that images are resized whole."""
    if options["tile"] == 0:
        return None
    preset = PRESETS[start.preset]
    objects = _Objects(samples)
    tile = options["tile"] or start.tile
    if not tile and (options["imgsz"] or not objects.need_tiles(preset)):
        return None
    if not preset.object_side:  # the reference presets have no such rules
        preset = PRESETS["base"]
    scale = objects.scale_for(preset)
    one_size = _runs_at_one_size(start, backbone)

    if options["imgsz"]:
        tile_side = options["imgsz"]
    elif start.backbone_side or (start.tile and not options["tile"]):
        tile_side = start.image_size
    else:
        crop_share = 1 if one_size else CROP_SHARE
        wanted = tile * scale if tile else objects.crop_side(preset, scale) / crop_share
        tile_side = padded_side(min(max(wanted, preset.image_sizes[0]), _LARGEST_TILE))
    tile = tile or round(tile_side / scale)
    largest_object = objects.largest * tile_side / tile
    tiling = Tiling(tile, tile_side, round(largest_object, 1))

    roomy_side = padded_side(min(CROP_SHARE * tile_side, 2 * largest_object))
    crop_side = max(objects.crop_side(preset, tiling.scale), roomy_side)
    most_objects = max(len(sample.boxes) for sample in samples)
    return Cropping(tiling, tile_side if one_size else min(tile_side, crop_side), most_objects)


def _runs_at_one_size(start: ModelSpec, backbone: str | None) -> bool:
    """Such a backbone would pad every crop to a tile."""
    if start.classes or not backbone or start.backbone_taps:
        return bool(start.backbone_side)
    from frcnn.model.backbone import required_side  # timm takes seconds to load, and `anchors` needs none

    return required_side(backbone, _LARGEST_TILE // 4) is not None
