"""Joins a preset or a trained model, the user's settings and the data's measurements into one plan."""

from dataclasses import dataclass, replace

import torch

from frcnn.config import TrainSettings
from frcnn.data.dataset import Sample
from frcnn.errors import FrcnnError
from frcnn.model.backbone import published_config, required_side
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.structures import padded_side
from frcnn.training.measure import Measurements
from frcnn.weights.presets import PRESETS, Preset

_EPOCH_RANGE = (12, 150)


@dataclass(frozen=True)
class Plan:
    canvas: tuple[int, int]
    batch: int
    epochs: int | None  # None when time alone ends the run
    lr: float
    backbone_lr: float
    frozen_stride: int
    regions: int
    most_objects: int
    mosaic_share: float


def prepare(
    start: str | FasterRcnn, samples: list[Sample], classes: list[str], settings: TrainSettings
) -> tuple[FasterRcnn, Plan]:
    """`start` is a preset's name, or a model to fine-tune."""
    measured = Measurements(samples)
    if isinstance(start, str):
        preset = PRESETS[start]
        backbone = settings.backbone or preset.backbone
        spec = _new_spec(start, backbone, classes, measured, settings.imgsz or measured.image_size(preset))
        model = FasterRcnn(spec, backbone if settings.pretrained else None)
    else:
        preset = PRESETS[start.spec.preset]
        model = _adapt(start, classes, measured, preset, settings)

    batch = settings.batch or preset.batch
    epochs = settings.epochs
    if epochs is None and settings.time is None:
        fewest, most = _EPOCH_RANGE
        epochs = min(max(round(preset.steps * preset.batch / len(samples)), fewest), most)
    lr = settings.lr or preset.lr
    # Batch norm makes a backbone tolerate a high rate; the others forget their pretraining at it.
    tolerant = any(isinstance(layer, torch.nn.BatchNorm2d) for layer in model.backbone.modules())
    backbone_share = 1 if not settings.pretrained else 0.4 if tolerant else 0.15
    return model, Plan(
        canvas=measured.canvas(model.spec.image_size),
        batch=batch,
        epochs=epochs,
        lr=lr,
        backbone_lr=lr * backbone_share,
        frozen_stride=preset.frozen_stride if settings.pretrained else 0,
        regions=measured.regions(preset),
        most_objects=measured.most_objects,
        mosaic_share=measured.mosaic_share(),
    )


def _new_spec(name: str, backbone: str, classes: list[str], measured: Measurements, size: int) -> ModelSpec:
    preset, published, strides = PRESETS[name], published_config(backbone), measured.strides(size)
    return ModelSpec(
        classes=classes,
        preset=name,
        image_size=size,
        pixel_mean=list(published.mean),
        pixel_std=list(published.std),
        backbone=backbone.partition(".")[0],
        backbone_side=required_side(backbone, padded_side(size)),
        strides=strides,
        channels=preset.channels,
        anchors=measured.anchors(size, strides),
        pooled_size=7,
        head_width=preset.head_width,
        proposals=measured.proposals(preset),
        proposal_nms_iou=0.7,
        max_detections=measured.max_detections(),
        detection_nms_iou=0.5,
    )


def _adapt(
    trained: FasterRcnn, classes: list[str], measured: Measurements, preset: Preset, settings: TrainSettings
) -> FasterRcnn:
    """A copy of a trained model for new data. A class that it knows by name keeps what it learned."""
    old = trained.spec
    if settings.backbone or not settings.pretrained:
        raise FrcnnError("backbone and pretrained apply to a preset; a trained model keeps its own backbone")
    size = settings.imgsz or max(old.image_size, measured.image_size(preset))
    if old.backbone_side:
        if settings.imgsz not in (None, old.image_size):
            raise FrcnnError(
                f"imgsz must stay {old.image_size}: backbone {old.backbone} is built for one size"
            )
        size = old.image_size
    # The RPN has learned its anchors, so they change only for a clearly better fit.
    anchors = measured.anchors(size, old.strides)
    better = measured.anchor_fit(size, anchors) > measured.anchor_fit(size, old.anchors) + 0.1
    spec = replace(
        old,
        classes=classes,
        image_size=size,
        anchors=anchors if better else old.anchors,
        proposals=measured.proposals(preset),
        max_detections=measured.max_detections(),
    )
    model = FasterRcnn(spec)
    known = {row: old.classes.index(name) for row, name in enumerate(classes) if name in old.classes}
    rows, old_rows = [*known, -1], [*known.values(), -1]  # background is last
    weights = trained.state_dict()
    for name, fresh in model.head.classify.state_dict(prefix="head.classify.").items():
        fresh[rows] = weights[name][old_rows].cpu()
        weights[name] = fresh
    model.load_state_dict(weights)
    return model
