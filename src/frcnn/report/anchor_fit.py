"""Anchors clustered from a dataset, beside the standard ones and those that training uses."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

import numpy as np

from frcnn.config import AnchorOptions, checked, lists_options
from frcnn.datasets.dataset import Kind, Sample
from frcnn.datasets.splitting import training_split
from frcnn.errors import FrcnnError, did_you_mean
from frcnn.model.spec import ModelSpec
from frcnn.training.clustering import cluster_shapes, shape_iou
from frcnn.training.crop_plan import choose_cropping
from frcnn.training.crops import write_crops
from frcnn.training.fitting import fit_preset
from frcnn.training.measure import Measurements
from frcnn.training.run_data import load_run_data, training_crops
from frcnn.utils.arrays import Floats
from frcnn.utils.console import counted, table
from frcnn.weights.presets import PRESETS, default_preset, three_ratios

RECALL_IOU = 0.5


@dataclass(frozen=True)
class AnchorSet:
    anchors: list[list[float]]  # [width, height] each
    mean_iou: float  # of each box with its best anchor, centres aligned
    recall: float  # the share of boxes whose best anchor reaches RECALL_IOU


@dataclass(frozen=True)
class AnchorFit:
    model: str  # the preset
    image_size: int  # the long side of an image, or of a tile, in the network's pixels
    tile: int | None  # a tile's side in the original's pixels
    boxes: int
    clustered: AnchorSet
    standard: AnchorSet  # the Faster R-CNN paper's
    fpn: AnchorSet  # the FPN paper's
    training: AnchorSet  # what `train` uses

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn anchors --json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        sets = {
            "clustered (above)": self.clustered,
            "standard: 128, 256, 512 px": self.standard,
            "standard for a pyramid: 32 to 512 px": self.fpn,
            f"what `frcnn train` uses for {self.model}": self.training,
        }
        if self.tile:
            scale = f"in crops, with tiles of {self.tile} px seen at {self.image_size} px"
        else:
            scale = f"with images at up to {self.image_size} px on the long side"
        sizes = [["", f"{width:.1f}", f"{height:.1f}"] for width, height in self.clustered.anchors]
        fits = [
            [name, len(own.anchors), f"{own.mean_iou:.3f}", f"{own.recall:.3f}"] for name, own in sets.items()
        ]
        lines = [
            f"Anchors for {counted(self.boxes, 'box')}, {scale}:",
            table([["", "width", "height"], *sizes]),
            "",
            table([["anchors", "count", "mean IoU", f"recall at {RECALL_IOU}"], *fits]),
        ]
        return "\n".join(lines)


@lists_options(AnchorOptions)
def anchors(data: str | Path, **options: Unpack[AnchorOptions]) -> AnchorFit:
    """Clusters the training split's boxes, at the size at which `train` would show them.

    Example:
        print(frcnn.anchors("my-data").training.recall)
    """
    chosen = checked(AnchorOptions, options)
    preset = _preset(chosen["model"])
    spec = replace(PRESETS[preset].spec, preset=preset)
    run_data = load_run_data(data, None, chosen["unlabelled"], spec, seed=0)
    samples = training_split(run_data.dataset)  # with any images that a run would hold out
    trained_on = run_data.training
    cropping = choose_cropping(spec, trained_on, chosen)

    with TemporaryDirectory(prefix="frcnn-crops-") as scratch:
        crops = {}
        if cropping:
            trained_on = [crop.sample for crop in training_crops(trained_on, cropping, Path(scratch))]
            crops = {crop.sample: crop for crop in training_crops(samples, cropping, Path(scratch))}
            samples = list(crops)
        imgsz = cropping.side if cropping else chosen["imgsz"]
        spec = fit_preset(spec, run_data.dataset.classes, Measurements(trained_on), imgsz)
        shapes = np.concatenate([_shapes_shown(sample, spec) for sample in samples])
        clustered = cluster_shapes(shapes, min(chosen["count"], len(np.unique(shapes, axis=0))))
        if chosen["out"]:
            from frcnn.report import anchor_images

            shown = anchor_images.choose_samples(samples)
            if cropping:
                write_crops([crops[own] for own in shown], cropping.tiling, spec.resize_rule)
            anchor_images.draw_targets(shown, clustered, spec.resize_rule, Path(chosen["out"]))

    return AnchorFit(
        model=preset,
        image_size=cropping.tiling.side if cropping else spec.image_size,
        tile=cropping.tiling.tile if cropping else None,
        boxes=len(shapes),
        clustered=_fit(shapes, clustered),
        standard=_fit(shapes, three_ratios([128, 256, 512])),
        fpn=_fit(shapes, three_ratios([32, 64, 128, 256, 512])),
        training=_fit(shapes, spec.anchors),
    )


def _preset(name: str | None) -> str:
    if name is None:
        from frcnn.runtime.devices import choose_hardware

        return default_preset(choose_hardware(None, None).device.type)
    if name not in PRESETS:
        raise FrcnnError(
            f"model {name!r} is not a preset ({', '.join(PRESETS)}){did_you_mean(name, PRESETS)}"
        )
    return name


def _shapes_shown(sample: Sample, spec: ModelSpec) -> Floats:
    """[N, 2]: the objects' widths and heights in the network's pixels, before any random scale."""
    size = (sample.width, sample.height)
    scale = np.divide(spec.resize_rule.size(*size), size, dtype=np.float32)
    boxes = sample.boxes[sample.kinds == Kind.PLAIN]
    return (boxes[:, 2:] - boxes[:, :2]) * scale


def _fit(shapes: Floats, anchors: Any) -> AnchorSet:
    sizes = np.array(anchors, np.float32).reshape(-1, 2)
    best = shape_iou(shapes, sizes).max(1)
    return AnchorSet(
        sizes.astype(float).round(1).tolist(), float(best.mean()), float((best >= RECALL_IOU).mean())
    )
