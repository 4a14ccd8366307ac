"""Anchors clustered from a dataset, beside the standard ones."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.config import AnchorSettings
from frcnn.console import counted, table
from frcnn.data.clustering import cluster_shapes, shape_iou
from frcnn.data.discovery import load_dataset
from frcnn.data.splitting import training_split
from frcnn.structures import Floats
from frcnn.training.measure import Measurements
from frcnn.weights.presets import PRESETS, three_ratios

RECALL_IOU = 0.5


@dataclass(frozen=True)
class AnchorSet:
    anchors: list[list[float]]  # [width, height] each
    mean_iou: float  # of each box with its best anchor, centres aligned
    recall: float  # the share of boxes whose best anchor reaches RECALL_IOU


@dataclass(frozen=True)
class AnchorFit:
    image_size: int
    boxes: int
    clustered: AnchorSet
    standard: AnchorSet  # the Faster R-CNN paper's
    fpn: AnchorSet  # the FPN paper's
    training: AnchorSet  # what `train` derives for its pyramid

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn anchors --json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        sets = {
            "clustered (above)": self.clustered,
            "standard: 128, 256, 512 px": self.standard,
            "standard for a pyramid: 32 to 512 px": self.fpn,
            "what `frcnn train` uses": self.training,
        }
        sizes = [["", "width", "height"], *(["", f"{w:.1f}", f"{h:.1f}"] for w, h in self.clustered.anchors)]
        rows = [[name, len(s.anchors), f"{s.mean_iou:.3f}", f"{s.recall:.3f}"] for name, s in sets.items()]
        heading = (
            f"Anchors for {counted(self.boxes, 'box')}, with images at {self.image_size} px on the long side:"
        )
        fits = table([["anchors", "count", "mean IoU", f"recall at {RECALL_IOU}"], *rows])
        return "\n".join([heading, table(sizes), "", fits])


def anchors(data: str | Path, **settings: Any) -> AnchorFit:
    """Clusters the training boxes. With `out`, draws the anchors' targets for a few images."""
    chosen = AnchorSettings.from_keywords(settings)
    _, samples = training_split(load_dataset(data))
    measured = Measurements(samples)
    size = chosen.imgsz or measured.image_size(PRESETS["small"])
    shapes = measured.shapes * size
    clustered = cluster_shapes(shapes, min(chosen.count, len(np.unique(shapes, axis=0))))
    if chosen.out:
        from frcnn.report.anchor_pictures import draw_targets

        draw_targets(samples, clustered, size, chosen.out)

    def fit(sizes: Floats) -> AnchorSet:
        best = shape_iou(shapes, sizes).max(1)
        return AnchorSet(
            sizes.astype(float).round(1).tolist(), float(best.mean()), float((best >= RECALL_IOU).mean())
        )

    derived = np.array(measured.anchors(size, measured.strides(size)), np.float32).reshape(-1, 2)
    standard, fpn = (
        np.array(three_ratios(sides), np.float32) for sides in ([128, 256, 512], [32, 64, 128, 256, 512])
    )
    return AnchorFit(size, len(shapes), fit(clustered), fit(standard), fit(fpn), fit(derived))
