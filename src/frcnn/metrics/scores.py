"""A split's scores, overall and by class."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets.dataset import Sample
from frcnn.detections import Detections
from frcnn.metrics import coco, voc
from frcnn.metrics.matching import Matching
from frcnn.metrics.overlaps import overlaps_of
from frcnn.utils.arrays import Floats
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
    conf: float | None = None  # the threshold that the next two are counted at
    precision: float | None = None
    recall: float | None = None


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
    # At the thresholds. An image is called empty if it has no detection.
    precision: float | None = None
    recall: float | None = None
    image_accuracy: float | None = None
    missed_images: int | None = None  # called empty, though they have objects
    false_alarm_images: int | None = None  # the reverse
    notes: list[str] = field(default_factory=list)

    def at(self, matching: Matching, thresholds: Floats, notes: Sequence[str] = ()) -> Scores:
        """With the figures that need each class's threshold [K]."""
        tally = matching.at(thresholds)
        classes = [
            replace(own, conf=round(float(conf), 4), precision=defined(precision), recall=defined(recall))
            for own, conf, precision, recall in zip(
                self.classes, thresholds, tally.precision, tally.recall, strict=True
            )
        ]
        silent = [own.name for own in classes if own.objects and own.precision is None]
        if silent:
            notes = [*notes, f"At these thresholds nothing is detected of {', '.join(silent)}."]
        occupied = set(matching.objects.images[matching.objects.counted].tolist())
        flagged = set(matching.detections.images[matching.shown(thresholds)].tolist())
        return replace(
            self,
            classes=classes,
            precision=defined(tally.overall().precision),
            recall=defined(tally.overall().recall),
            image_accuracy=1 - len(occupied ^ flagged) / self.images,
            missed_images=len(occupied - flagged),
            false_alarm_images=len(flagged - occupied),
            notes=list(notes),
        )

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn val --json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        keys = ["AP", "AP50", "AP75", "AR100", "voc07", "voc"]
        lines = [
            f"AP by size: small {as_text(self.APs)}, medium {as_text(self.APm)}, large {as_text(self.APl)}"
        ]
        if self.image_accuracy is not None:
            keys += ["conf", "precision", "recall"]
            lines.append(
                f"Images rightly called empty or not: {self.image_accuracy:.1%} "
                f"({self.missed_images:,} wrongly called empty, {self.false_alarm_images:,} wrongly not)"
            )
        rows = [[c.name, c.objects, *(as_text(getattr(c, key)) for key in keys)] for c in self.classes]
        total = [
            "all",
            sum(c.objects for c in self.classes),
            *(as_text(getattr(self, key, None)) for key in keys),
        ]
        heading = f"Split {self.split}, {counted(self.images, 'image')}"
        return "\n".join([heading, table([["class", "objects", *keys], *rows, total]), *lines, *self.notes])


def as_text(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def defined(share: Any) -> float | None:
    return None if np.isnan(share) else float(share)


def score(
    samples: list[Sample], found: list[Detections], classes: list[str], split: str, iou: float = 0.5
) -> Scores:
    """`found` holds each sample's detections, numbered in `classes`. `iou` is for the VOC scores."""
    by_coco = coco.evaluate(overlaps_of(samples, found), len(classes))
    voc_aps = voc.evaluate(samples, found, len(classes), iou)

    def summary(which: int | slice) -> dict[str, Any]:
        ap = by_coco.ap[:, which, 0]
        parts = {"AP": ap, "AP50": ap[0], "AP75": ap[5], "AR100": by_coco.recall[100][:, which]}
        parts |= {"voc07": voc_aps[which, :1], "voc": voc_aps[which, 1:]}
        return {key: _mean(values) for key, values in parts.items()}

    overall = summary(slice(None))
    overall |= {f"AP{size}": _mean(by_coco.ap[..., place]) for place, size in enumerate("sml", 1)}
    overall |= {f"AR{count}": _mean(by_coco.recall[count]) for count in (1, 10)}
    objects = voc.count_objects(samples, len(classes))
    by_class = [ClassScores(name, objects[label], **summary(label)) for label, name in enumerate(classes)]
    return Scores(split, len(samples), by_coco.max_detections, classes=by_class, **overall)


def _mean(values: NDArray[np.float64]) -> float | None:
    defined = values[values > -1]
    return float(defined.mean()) if defined.size else None
