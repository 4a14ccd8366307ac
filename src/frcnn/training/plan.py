"""Joins a preset or a trained model, the user's settings and the data's measurements into one plan."""

from dataclasses import dataclass, replace

from frcnn.config import TrainSettings
from frcnn.data.dataset import Sample
from frcnn.errors import FrcnnError
from frcnn.model.backbone import required_side
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.structures import padded_side
from frcnn.training.measure import Measurements
from frcnn.weights.presets import PRESETS, Recipe
from frcnn.weights.transfer import carry_over, load_vgg_head, preset_spec

_EPOCH_RANGE = (12, 150)


@dataclass(frozen=True)
class Plan:
    recipe: Recipe  # with the user's settings
    epochs: int | None  # None when time alone ends the run
    backbone_lr: float
    canvas: tuple[int, int]  # width and height of an augmented picture
    mosaic_share: float


def prepare(
    start: str | FasterRcnn, samples: list[Sample], classes: list[str], settings: TrainSettings
) -> tuple[FasterRcnn, Plan]:
    """`start` is a preset's name, or a model to fine-tune."""
    measured = Measurements(samples)
    preset = PRESETS[start if isinstance(start, str) else start.spec.preset]
    recipe = _chosen_recipe(preset.recipe, measured, settings)
    if isinstance(start, str):
        model = _new_model(start, classes, measured, settings)
    else:
        model = _adapted_model(start, classes, measured, settings)

    epochs = settings.epochs
    if epochs is None and settings.time is None:
        fewest, most = _EPOCH_RANGE
        epochs = min(max(round(recipe.steps * preset.recipe.batch / len(samples)), fewest), most)
    # Batch norm makes a backbone tolerate a high rate; the others forget their pretraining at it.
    share = recipe.backbone_lr_share or (0.4 if model.backbone_norms() else 0.15)
    canvas = measured.canvas(model.spec.image_size)
    return model, Plan(recipe, epochs, recipe.lr * share, canvas, measured.mosaic_share())


def _chosen_recipe(recipe: Recipe, measured: Measurements, settings: TrainSettings) -> Recipe:
    given = {name: getattr(settings, name) for name in ("positive_iou", "negative_iou", "box_weight")}
    given = {name: value for name, value in given.items() if value is not None}
    objective = replace(recipe.objective, regions=measured.regions(recipe.objective.regions), **given)
    if objective.negative_iou > objective.positive_iou:
        raise FrcnnError(
            f"negative_iou {objective.negative_iou} is above positive_iou {objective.positive_iou}"
        )
    recipe = replace(
        recipe, objective=objective, batch=settings.batch or recipe.batch, lr=settings.lr or recipe.lr
    )
    if settings.pretrained:
        return recipe
    return replace(recipe, backbone_lr_share=1, frozen_stride=0, frozen_norms=False)


def _fitted(
    spec: ModelSpec, classes: list[str], measured: Measurements, settings: TrainSettings
) -> ModelSpec:
    """What changes with the data alike for a new model and a trained one."""
    preset = PRESETS[spec.preset]
    return replace(
        spec,
        classes=classes,
        image_size=settings.imgsz or max(spec.image_size, measured.image_size(preset)),
        short_side=None if settings.imgsz else spec.short_side,
        proposals=measured.proposals(preset.spec.proposals),
        max_detections=measured.max_detections(),
    )


def _new_model(name: str, classes: list[str], measured: Measurements, settings: TrainSettings) -> FasterRcnn:
    weights = settings.backbone or PRESETS[name].spec.backbone
    spec = _fitted(preset_spec(name, weights), classes, measured, settings)
    strides = spec.strides or measured.strides(spec.image_size)
    side = None if spec.backbone_taps else required_side(weights, padded_side(spec.image_size))
    anchors = spec.anchors or measured.anchors(spec.image_size, strides)
    spec = replace(spec, strides=strides, anchors=anchors, backbone_side=side)
    model = FasterRcnn(spec, weights if settings.pretrained else None)
    if settings.pretrained and spec.neck == "none":
        load_vgg_head(model, weights)
    return model


def _adapted_model(
    trained: FasterRcnn, classes: list[str], measured: Measurements, settings: TrainSettings
) -> FasterRcnn:
    old = trained.spec
    if settings.backbone or not settings.pretrained:
        raise FrcnnError("backbone and pretrained apply to a preset; a trained model keeps its own backbone")
    spec = _fitted(old, classes, measured, settings)
    if old.backbone_side:
        if settings.imgsz not in (None, old.image_size):
            raise FrcnnError(
                f"imgsz must stay {old.image_size}: backbone {old.backbone} is built for one size"
            )
        spec = replace(spec, image_size=old.image_size)
    if not PRESETS[old.preset].spec.anchors and old.resize != "stretch":
        # The RPN has learned its anchors, so they change only for a clearly better fit.
        anchors = measured.anchors(spec.image_size, old.strides)
        if (
            measured.anchor_fit(spec.image_size, anchors)
            > measured.anchor_fit(spec.image_size, old.anchors) + 0.1
        ):
            spec = replace(spec, anchors=anchors)
    return carry_over(trained, spec)
