"""Decides whether a set is trained on in crops and at what scale, and has them cut."""

import math
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

from frcnn.config import TrainSettings
from frcnn.console import counted, log
from frcnn.data.crops import cut_crops
from frcnn.data.dataset import Kind, Sample
from frcnn.data.tiling import CROP_SHARE, Tiling
from frcnn.errors import FrcnnError
from frcnn.model.backbone import required_side
from frcnn.model.spec import ModelSpec
from frcnn.structures import padded_side
from frcnn.weights.presets import PRESETS, Preset

_LARGEST_TILE = 1024  # in the network's pixels
_LEAST_GAIN = 1.5  # in scale: for less, tiles are not worth their cost
_LARGEST_TYPICAL = 3  # times the target size: a few specks must not set the scale for all
_UNSEEN_GROWTH = 1.2  # new images may hold larger objects than training's
_PICTURES_FOR_THE_LOSS = 16


class Cropping(NamedTuple):
    tiling: Tiling
    side: int  # of a training crop, in the network's pixels
    most_objects: int  # in a whole image


class Pictures(NamedTuple):
    training: list[Sample]  # images or their crops
    validation: list[Sample]  # whole images
    for_the_loss: list[Sample]  # a few of those, or of their crops


class _Objects:
    """The training objects, in the originals' pixels."""

    def __init__(self, samples: list[Sample]) -> None:
        sizes = [(s.boxes[:, 2:] - s.boxes[:, :2])[s.kinds == Kind.PLAIN] for s in samples]
        self.image_sides = np.repeat([max(s.width, s.height) for s in samples], list(map(len, sizes)))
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
    start: ModelSpec, preset: Preset, samples: list[Sample], settings: TrainSettings
) -> Cropping | None:
    """`start` is the preset's spec or a trained model's. None means that images are resized whole."""
    objects, tile = _Objects(samples), settings.tile or start.tile
    if settings.tile == 0 or not (tile or (not settings.imgsz and objects.need_tiles(preset))):
        return None
    preset = preset if preset.object_side else PRESETS["base"]  # the reference presets have no such rules
    scale, one_size = objects.scale_for(preset), _runs_at_one_size(start, settings)
    if settings.imgsz:
        side = settings.imgsz
    elif start.backbone_side or (start.tile and not settings.tile):
        side = start.image_size
    else:
        wanted = tile * scale if tile else objects.crop_side(preset, scale) / (1 if one_size else CROP_SHARE)
        side = padded_side(min(max(wanted, preset.image_sizes[0]), _LARGEST_TILE))
    tile = tile or round(side / scale)
    largest = objects.largest * side / tile
    crop = max(objects.crop_side(preset, side / tile), padded_side(min(CROP_SHARE * side, 2 * largest)))
    tiling = Tiling(tile, side, round(largest, 1))
    return Cropping(tiling, side if one_size else min(side, crop), max(len(s.boxes) for s in samples))


def cut_pictures(
    training: list[Sample],
    validation: list[Sample],
    tiling: Tiling | None,
    side: int | None,
    scratch: Path,
    most: int | None = None,
    deadline: float = math.inf,
) -> Pictures:
    validation = _shuffled(validation)
    few = validation[:_PICTURES_FOR_THE_LOSS]
    if not tiling or not side:
        return Pictures(training, validation, few)
    crops = cut_crops(_shuffled(training), tiling, side, scratch / "train", most, deadline)
    if not crops:
        raise FrcnnError(f"no object fits in a crop of tiles of {tiling.tile} px; raise tile, or set it to 0")
    log.info(
        f"The images are not resized whole: training uses {counted(len(crops), 'crop')} at "
        f"{tiling.scale:.0%} of full size, and prediction uses overlapping tiles of {tiling.tile} px "
        "(--tile changes this)"
    )
    return Pictures(crops, validation, cut_crops(few, tiling, side, scratch / "val", _PICTURES_FOR_THE_LOSS))


def _shuffled(samples: list[Sample]) -> list[Sample]:
    """With a labelled image first: a short budget may only reach the start of the list."""
    samples = random.Random(0).sample(samples, len(samples))
    samples.insert(0, samples.pop(next(i for i, sample in enumerate(samples) if sample.has_objects)))
    return samples


def _runs_at_one_size(start: ModelSpec, settings: TrainSettings) -> bool:
    """Such a backbone would pad every crop to a tile."""
    if start.classes or not settings.backbone or start.backbone_taps:
        return bool(start.backbone_side)
    return required_side(settings.backbone, _LARGEST_TILE // 4) is not None
