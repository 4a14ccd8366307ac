"""Joins a preset or a trained model, the user's options and the data's measurements into one plan."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from frcnn.config import TrainOptions, seconds
from frcnn.datasets.dataset import Sample
from frcnn.errors import FrcnnError
from frcnn.images.sizes import COARSEST_STRIDE, padded_side
from frcnn.model.backbone import required_side
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.model.timm_models import Pretrained
from frcnn.runtime.devices import Hardware
from frcnn.training.crop_plan import Cropping
from frcnn.training.economy import Economy, choose_economy
from frcnn.training.fitting import fit_preset, fit_trained, with_tiles
from frcnn.training.measure import Measurements
from frcnn.weights.presets import PRESETS, Recipe
from frcnn.weights.transfer import carry_over, load_vgg_head, preset_spec

_ORDINARY_SET = 500  # images
_FEWEST_EPOCHS = 3
_FEWEST_EPOCHS_ON_A_GPU = 12
_MOST_EPOCHS = 150
_FEWEST_STEPS_AN_EPOCH = 8
_AUGMENTATIONS = ("overhead", "vflip", "quarter_turns", "rotate", "scale", "colour", "mosaic")


@dataclass(frozen=True)
class Plan:
    recipe: Recipe  # with the user's options
    epochs: int | None  # None when time alone ends the run
    backbone_lr: float
    image_size: int  # the long side of a training image, or crop, before its random scale
    canvas: tuple[int, int]  # width and height of an augmented image
    mosaic_share: float
    image_cost: float = 1  # of a step, for each image, against one that shows and trains everything


def spec_of(start: str | FasterRcnn) -> ModelSpec:
    """`start` is a preset's name, or a model to fine-tune."""
    return preset_spec(start) if isinstance(start, str) else start.spec


def plan_training(
    start: str | FasterRcnn,
    samples: list[Sample],
    classes: list[str],
    options: TrainOptions,
    cropping: Cropping | None = None,
    hardware: Hardware | None = None,
    world_size: int = 1,
) -> tuple[FasterRcnn, Plan]:
    """With `cropping`, the samples are its crops."""
    preset = PRESETS[spec_of(start).preset]
    measured = Measurements(samples)
    recipe = preset.recipe if options["batch"] else for_processes(preset.recipe, len(samples), world_size)
    recipe = _with_options(recipe, options)

    imgsz = cropping.side if cropping else options["imgsz"]
    if isinstance(start, str):
        model = _new_model(start, classes, measured, imgsz, options)
    else:
        model = _model_to_fine_tune(start, classes, measured, imgsz, options)

    economy = Economy()
    if hardware and _may_economise(model, options, hardware):
        pixels = math.prod(measured.canvas(model.spec.image_size)) * recipe.batch // world_size
        economy = choose_economy(model, hardware, seconds(options["time"] or 0), pixels)
    if economy.size_share < 1 and not imgsz:
        model = _at_a_smaller_size(model, start, measured, economy.size_share)
    image_size = model.spec.image_size
    loss = replace(
        recipe.loss,
        proposals=max(recipe.loss.proposals, model.spec.proposals),
        rois=measured.rois(round(recipe.loss.rois * economy.rois_share)),
    )
    recipe = replace(recipe, loss=loss, frozen_stride=max(recipe.frozen_stride, economy.frozen_stride))
    if cropping:
        recipe = replace(recipe, augment=True)
        model.spec = with_tiles(model.spec, cropping, measured)

    epochs = options["epochs"]
    if epochs is None and options["time"] is None:
        epochs = default_epochs(preset.recipe, len(samples), bool(hardware and hardware.device.type != "cpu"))
    # Batch norm makes a backbone tolerate a high learning rate; the others forget their pretraining at it.
    backbone_share = recipe.backbone_lr_share or (0.4 if model.backbone_batch_norms() else 0.15)
    canvas = measured.canvas(image_size, economy.canvas_share)
    mosaic_share = measured.mosaic_share() if options["mosaic"] is None else options["mosaic"]
    image_cost = economy.pixel_cost * math.prod(canvas) / math.prod(measured.canvas(image_size))
    return model, Plan(
        recipe, epochs, recipe.lr * backbone_share, image_size, canvas, mosaic_share, image_cost
    )


def _may_economise(model: FasterRcnn, options: TrainOptions, hardware: Hardware) -> bool:
    """Only frcnn's own presets, from pretrained weights, where time alone ends a run on a CPU."""
    is_timed = options["time"] is not None and options["epochs"] is None
    is_flexible = PRESETS[model.spec.preset].object_side and not model.spec.backbone_side
    return bool(is_timed and is_flexible and options["pretrained"] and hardware.device.type == "cpu")


def _at_a_smaller_size(
    model: FasterRcnn, start: str | FasterRcnn, measured: Measurements, share: float
) -> FasterRcnn:
    """Unless the objects would then need a finer pyramid. A trained model stays at least at its own size."""
    spec = model.spec
    size = int(share * spec.image_size) // COARSEST_STRIDE * COARSEST_STRIDE
    if not isinstance(start, str):
        return carry_over(
            start, fit_trained(start.spec, spec.classes, measured, max(size, start.spec.image_size))
        )
    if measured.strides(size) != spec.strides:
        return model
    return carry_over(model, replace(spec, image_size=size, anchors=measured.anchors(size, spec.strides)))


def default_epochs(recipe: Recipe, images: int, on_gpu: bool) -> int:
    """The recipe's steps for an ordinary set; a larger set gets more of them, but fewer for each image."""
    steps = recipe.steps * max(1, images / _ORDINARY_SET) ** 0.5
    fewest = _FEWEST_EPOCHS_ON_A_GPU if on_gpu else _FEWEST_EPOCHS
    return min(max(round(steps * recipe.batch / images), fewest), _MOST_EPOCHS)


def for_processes(recipe: Recipe, images: int, world_size: int) -> Recipe:
    """A batch for each process, while an epoch keeps some steps. The learning rate grows with it."""
    times = min(world_size, max(1, images // (_FEWEST_STEPS_AN_EPOCH * recipe.batch)))
    growth = times**0.5 if recipe.optimizer == "adamw" else times
    return replace(recipe, batch=recipe.batch * times, lr=recipe.lr * growth)


def _with_options(recipe: Recipe, options: TrainOptions) -> Recipe:
    changes: dict[str, Any] = {
        name: value
        for name, value in options.items()
        if name in ("positive_iou", "negative_iou", "box_weight") and value is not None
    }
    loss = replace(recipe.loss, **changes)
    if loss.negative_iou > loss.positive_iou:
        raise FrcnnError(f"negative_iou {loss.negative_iou} is above positive_iou {loss.positive_iou}")
    recipe = replace(recipe, loss=loss, batch=options["batch"] or recipe.batch, lr=options["lr"] or recipe.lr)
    if any(map(options.get, _AUGMENTATIONS)):  # a reference preset only mirrors, unless asked for more
        recipe = replace(recipe, augment=True)
    if options["pretrained"]:
        return recipe
    return replace(recipe, backbone_lr_share=1, frozen_stride=0, frozen_batch_norm=False)


def _model_to_fine_tune(
    trained: FasterRcnn, classes: list[str], measured: Measurements, imgsz: int | None, options: TrainOptions
) -> FasterRcnn:
    if options["backbone"] or options["backbone_weights"] or not options["pretrained"]:
        raise FrcnnError("the backbone's options apply to a preset; a trained model keeps its own backbone")
    return carry_over(trained, fit_trained(trained.spec, classes, measured, imgsz))


def _new_model(
    preset: str, classes: list[str], measured: Measurements, imgsz: int | None, options: TrainOptions
) -> FasterRcnn:
    backbone = options["backbone"] or PRESETS[preset].spec.backbone
    spec = fit_preset(preset_spec(preset, backbone), classes, measured, imgsz)
    if not spec.backbone_taps:
        spec = replace(spec, backbone_side=required_side(backbone, padded_side(spec.image_size)))
    if not options["pretrained"]:
        return FasterRcnn(spec)
    file = options["backbone_weights"]
    pretrained = Pretrained(backbone, Path(file) if file else None)
    foundation = PRESETS[preset].spec.foundation
    model = FasterRcnn(spec, pretrained, Pretrained(foundation) if foundation else None)
    if spec.neck == "none":
        load_vgg_head(model, pretrained)
    return model
