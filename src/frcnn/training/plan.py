"""Joins a preset or a trained model, the user's options and the data's measurements into one plan."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from frcnn.config import TrainOptions
from frcnn.datasets.dataset import Sample
from frcnn.errors import FrcnnError
from frcnn.images.sizes import padded_side
from frcnn.model.backbone import required_side
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.model.timm_models import Pretrained
from frcnn.training.crop_plan import Cropping
from frcnn.training.fitting import fit_preset, fit_trained, with_tiles
from frcnn.training.measure import Measurements
from frcnn.weights.presets import PRESETS, Recipe
from frcnn.weights.transfer import carry_over, load_vgg_head, preset_spec

_ORDINARY_SET = 500  # images
_FEWEST_EPOCHS = 3
_FEWEST_EPOCHS_ON_A_GPU = 12
_MOST_EPOCHS = 150
_FEWEST_STEPS_AN_EPOCH = 8


@dataclass(frozen=True)
class Plan:
    recipe: Recipe  # with the user's options
    epochs: int | None  # None when time alone ends the run
    backbone_lr: float
    image_size: int  # the long side of a training image, or crop, before its random scale
    canvas: tuple[int, int]  # width and height of an augmented image
    mosaic_share: float


def spec_of(start: str | FasterRcnn) -> ModelSpec:
    """`start` is a preset's name, or a model to fine-tune."""
    return preset_spec(start) if isinstance(start, str) else start.spec


def plan_training(
    start: str | FasterRcnn,
    samples: list[Sample],
    classes: list[str],
    options: TrainOptions,
    cropping: Cropping | None = None,
    on_gpu: bool = False,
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
    elif options["backbone"] or options["backbone_weights"] or not options["pretrained"]:
        raise FrcnnError("the backbone's options apply to a preset; a trained model keeps its own backbone")
    else:
        model = carry_over(start, fit_trained(start.spec, classes, measured, imgsz))
    image_size = model.spec.image_size
    proposals = max(recipe.loss.proposals, model.spec.proposals)
    recipe = replace(
        recipe, loss=replace(recipe.loss, proposals=proposals, rois=measured.rois(recipe.loss.rois))
    )
    if cropping:
        recipe = replace(recipe, augment=True)
        model.spec = with_tiles(model.spec, cropping, measured)

    epochs = options["epochs"]
    if epochs is None and options["time"] is None:
        epochs = default_epochs(preset.recipe, len(samples), on_gpu)
    # Batch norm makes a backbone tolerate a high learning rate; the others forget their pretraining at it.
    backbone_share = recipe.backbone_lr_share or (0.4 if model.backbone_batch_norms() else 0.15)
    canvas = measured.canvas(image_size)
    return model, Plan(
        recipe, epochs, recipe.lr * backbone_share, image_size, canvas, measured.mosaic_share()
    )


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
    if options["pretrained"]:
        return recipe
    return replace(recipe, backbone_lr_share=1, frozen_stride=0, frozen_batch_norm=False)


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
    model = FasterRcnn(spec, pretrained)
    if spec.neck == "none":
        load_vgg_head(model, pretrained)
    return model
