"""Joins a preset or a trained model, the user's settings and the data's measurements into one plan."""

from dataclasses import dataclass, replace

from frcnn.config import TrainSettings
from frcnn.data.dataset import Sample
from frcnn.errors import FrcnnError
from frcnn.model.backbone import required_side
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.structures import padded_side
from frcnn.team.members import current_team
from frcnn.training.cropping import Cropping
from frcnn.training.measure import Measurements
from frcnn.weights.presets import PRESETS, Preset, Recipe
from frcnn.weights.transfer import carry_over, load_vgg_head, preset_spec

_ORDINARY_SET = 500  # images
_FEWEST_EPOCHS, _FEWEST_EPOCHS_ON_A_GPU, _MOST_EPOCHS = 3, 12, 150
_FEWEST_STEPS_AN_EPOCH = 8


@dataclass(frozen=True)
class Plan:
    recipe: Recipe  # with the user's settings
    epochs: int | None  # None when time alone ends the run
    backbone_lr: float
    image_size: int  # the long side of a training image, or crop, before its random scale
    canvas: tuple[int, int]  # width and height of an augmented picture
    mosaic_share: float


def prepare(
    start: str | FasterRcnn,
    samples: list[Sample],
    classes: list[str],
    settings: TrainSettings,
    cropping: Cropping | None = None,
    on_gpu: bool = False,
) -> tuple[FasterRcnn, Plan]:
    """`start` is a preset's name, or a model to fine-tune. With `cropping`, the samples are its crops."""
    measured, preset = Measurements(samples), preset_of(start)
    recipe = (
        preset.recipe
        if settings.batch
        else for_processes(preset.recipe, len(samples), current_team.get().size)
    )
    recipe = _chosen_recipe(recipe, measured, settings)
    if cropping:
        recipe, settings = replace(recipe, augment=True), replace(settings, imgsz=cropping.side)
    if isinstance(start, str):
        model = _new_model(start, classes, measured, settings)
    else:
        model = _adapted_model(start, classes, measured, settings)
    image_size, proposals = model.spec.image_size, max(recipe.objective.proposals, model.spec.proposals)
    recipe = replace(recipe, objective=replace(recipe.objective, proposals=proposals))
    if cropping:
        model.spec = _tiled(model.spec, cropping, measured)

    epochs = settings.epochs
    if epochs is None and settings.time is None:
        epochs = default_epochs(preset.recipe, len(samples), on_gpu)
    # Batch norm makes a backbone tolerate a high rate; the others forget their pretraining at it.
    share = recipe.backbone_lr_share or (0.4 if model.backbone_norms() else 0.15)
    canvas = measured.canvas(image_size)
    return model, Plan(recipe, epochs, recipe.lr * share, image_size, canvas, measured.mosaic_share())


def preset_of(start: str | FasterRcnn) -> Preset:
    return PRESETS[start if isinstance(start, str) else start.spec.preset]


def default_epochs(recipe: Recipe, images: int, on_gpu: bool) -> int:
    """The recipe's steps for an ordinary set; a larger set gets more of them, but fewer for each image."""
    steps = recipe.steps * max(1, images / _ORDINARY_SET) ** 0.5
    fewest = _FEWEST_EPOCHS_ON_A_GPU if on_gpu else _FEWEST_EPOCHS
    return min(max(round(steps * recipe.batch / images), fewest), _MOST_EPOCHS)


def for_processes(recipe: Recipe, images: int, processes: int) -> Recipe:
    """A batch for each process, while an epoch keeps some steps. The rate grows by each optimiser's rule."""
    times = min(processes, max(1, images // (_FEWEST_STEPS_AN_EPOCH * recipe.batch)))
    growth = times**0.5 if recipe.optimiser == "adamw" else times
    return replace(recipe, batch=recipe.batch * times, lr=recipe.lr * growth)


def _tiled(spec: ModelSpec, cropping: Cropping, measured: Measurements) -> ModelSpec:
    """A tile is larger than a training crop, and holds more objects."""
    tiling = cropping.tiling
    objects = round(measured.most_objects * (tiling.side / cropping.side) ** 2)
    spec = _with_limits(spec, min(objects, cropping.most_objects))
    return replace(spec, image_size=tiling.side, tile=tiling.tile, largest_object=tiling.largest_object)


def _with_limits(spec: ModelSpec, most_objects: int) -> ModelSpec:
    proposals = max(PRESETS[spec.preset].spec.proposals, 3 * most_objects)
    return replace(spec, proposals=proposals, max_detections=max(100, 2 * most_objects))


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
        _with_limits(spec, measured.most_objects),
        classes=classes,
        image_size=settings.imgsz or max(spec.image_size, measured.image_size(preset)),
        vote_iou=preset.spec.vote_iou,
        tile=None,
        largest_object=None,
        short_side=None if settings.imgsz else spec.short_side,
    )


def _new_model(name: str, classes: list[str], measured: Measurements, settings: TrainSettings) -> FasterRcnn:
    weights = settings.backbone or PRESETS[name].spec.backbone
    spec = _fitted(preset_spec(name, weights), classes, measured, settings)
    strides = spec.strides or measured.strides(spec.image_size)
    side = None if spec.backbone_taps else required_side(weights, padded_side(spec.image_size))
    anchors = spec.anchors or measured.anchors(spec.image_size, strides)
    spec = replace(spec, strides=strides, anchors=anchors, backbone_side=side)
    model = FasterRcnn(spec, weights if settings.pretrained else None, settings.backbone_weights)
    if settings.pretrained and spec.neck == "none":
        load_vgg_head(model, weights, settings.backbone_weights)
    return model


def _adapted_model(
    trained: FasterRcnn, classes: list[str], measured: Measurements, settings: TrainSettings
) -> FasterRcnn:
    old = trained.spec
    if settings.backbone or settings.backbone_weights or not settings.pretrained:
        raise FrcnnError("the backbone's settings apply to a preset; a trained model keeps its own backbone")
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
