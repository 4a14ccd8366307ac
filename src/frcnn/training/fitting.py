"""Fits a model's spec to the measured data. `frcnn anchors` reports what these functions give."""

from dataclasses import replace

from frcnn.errors import FrcnnError
from frcnn.model.spec import ModelSpec
from frcnn.training.crop_plan import Cropping
from frcnn.training.measure import Measurements
from frcnn.weights.presets import PRESETS

_ANCHOR_GAIN = 0.1  # in mean IoU


def fit_preset(spec: ModelSpec, classes: list[str], measured: Measurements, imgsz: int | None) -> ModelSpec:
    spec = _fitted(spec, classes, measured, imgsz)
    strides = spec.strides or measured.strides(spec.image_size)
    return replace(spec, strides=strides, anchors=spec.anchors or measured.anchors(spec.image_size, strides))


def fit_trained(old: ModelSpec, classes: list[str], measured: Measurements, imgsz: int | None) -> ModelSpec:
    spec = _fitted(old, classes, measured, imgsz)
    if old.backbone_side:
        if imgsz not in (None, old.image_size):
            raise FrcnnError(
                f"imgsz must stay {old.image_size}: backbone {old.backbone} is built for one size"
            )
        spec = replace(spec, image_size=old.image_size)
    if PRESETS[old.preset].spec.anchors or old.resize == "stretch":
        return spec
    # The RPN has learned its anchors, so they change only for a clearly better fit.
    anchors = measured.anchors(spec.image_size, old.strides)
    gain = measured.anchor_fit(spec.image_size, anchors) - measured.anchor_fit(spec.image_size, old.anchors)
    return replace(spec, anchors=anchors) if gain > _ANCHOR_GAIN else spec


def with_tiles(spec: ModelSpec, cropping: Cropping, measured: Measurements) -> ModelSpec:
    """For prediction. A tile is larger than a training crop, and holds more objects."""
    tiling = cropping.tiling
    objects = round(measured.most_objects * (tiling.side / cropping.side) ** 2)
    spec = _with_limits(spec, min(objects, cropping.most_objects))
    return replace(spec, image_size=tiling.side, tile=tiling.tile, largest_object=tiling.largest_object)


def _fitted(spec: ModelSpec, classes: list[str], measured: Measurements, imgsz: int | None) -> ModelSpec:
    """What changes with the data alike for a new model and a trained one."""
    preset = PRESETS[spec.preset]
    return replace(
        _with_limits(spec, measured.most_objects),
        classes=classes,
        class_confidences={},
        image_size=imgsz or max(spec.image_size, measured.image_size(preset)),
        vote_iou=preset.spec.vote_iou,
        tile=None,
        largest_object=None,
        short_side=None if imgsz else spec.short_side,
    )


def _with_limits(spec: ModelSpec, most_objects: int) -> ModelSpec:
    proposals = max(PRESETS[spec.preset].spec.proposals, 3 * most_objects)
    return replace(spec, proposals=proposals, max_detections=max(100, 2 * most_objects))
