"""A split's scores, overall and by class."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets.dataset import Sample
from frcnn.detections import Detections
from frcnn.metrics import coco, voc
from frcnn.utils.console import counted, table


@dataclass(frozen=True)
class ClassScores:
    name: str
    objects: int
    AP: float | None
    AP50: float | None
    AP75: float | None
    AR100: float | None
    voc07: float | None
    voc: float | None


@dataclass(frozen=True)
class Scores:
    """Scores run from 0 to 1, and are None where there is no object to score."""

    split: str
    images: int
    max_detections: int  # of one class in one image
    AP: float
    AP50: float
    AP75: float
    APs: float | None
    APm: float | None
    APl: float | None
    AR1: float
    AR10: float
    AR100: float
    voc07: float
    voc: float
    classes: list[ClassScores]

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn val --json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        def text(value: float | None) -> str:
            return "-" if value is None else f"{value:.3f}"

        keys = ("AP", "AP50", "AP75", "AR100", "voc07", "voc")
        rows = [[c.name, c.objects, *(text(getattr(c, key)) for key in keys)] for c in self.classes]
        total = ["all", sum(c.objects for c in self.classes), *(text(getattr(self, key)) for key in keys)]
        sizes = f"AP by size: small {text(self.APs)}, medium {text(self.APm)}, large {text(self.APl)}"
        heading = f"Split {self.split}, {counted(self.images, 'image')}"
        return "\n".join([heading, table([["class", "objects", *keys], *rows, total]), sizes])


def score(
    samples: list[Sample], found: list[Detections], classes: list[str], split: str, iou: float = 0.5
) -> Scores:
    """`found` holds each sample's detections, numbered in `classes`. `iou` is for the VOC scores."""
    curves = coco.evaluate(samples, found, len(classes))
    voc_aps = voc.evaluate(samples, found, len(classes), iou)

    def summary(which: int | slice) -> dict[str, Any]:
        precision = curves.precision[:, :, which, 0]
        parts = {
            "AP": precision,
            "AP50": precision[0],
            "AP75": precision[5],
            "AR100": curves.recall[100][:, which],
        }
        parts |= {"voc07": voc_aps[which, :1], "voc": voc_aps[which, 1:]}
        return {key: _mean(values) for key, values in parts.items()}

    overall = summary(slice(None))
    overall |= {f"AP{size}": _mean(curves.precision[..., place]) for place, size in enumerate("sml", 1)}
    overall |= {f"AR{count}": _mean(curves.recall[count]) for count in (1, 10)}
    objects = voc.count_objects(samples, len(classes))
    by_class = [ClassScores(name, objects[label], **summary(label)) for label, name in enumerate(classes)]
    return Scores(split, len(samples), curves.max_detections, classes=by_class, **overall)


def _mean(values: NDArray[np.float64]) -> float | None:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None
