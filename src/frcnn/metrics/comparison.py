"""Several models' scores on the same images, and whether their differences are more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from frcnn.datasets.dataset import Sample
from frcnn.detections import Detections
from frcnn.metrics.matching import match
from frcnn.metrics.scores import Scores, as_text
from frcnn.utils.arrays import Bools, Doubles
from frcnn.utils.console import counted, table

_RESAMPLES = 1000
_IOUS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_FEWEST_IMAGES = 10  # for a bootstrap to mean something


class Difference(NamedTuple):
    """A model's AP less the first model's, and its 95% interval."""

    AP: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    models: list[str]
    scores: list[Scores]
    differences: list[Difference]  # for each model after the first

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn val A B DATA --json` prints."""
        differences = [None, *(own._asdict() for own in self.differences)]
        rows = zip(self.models, self.scores, differences, strict=True)
        return {"models": [{"model": name, **own.to_dict(), "difference": gap} for name, own, gap in rows]}

    def __str__(self) -> str:
        first = self.scores[0]
        rows: list[list[object]] = [["", *self.models]]
        for key in ("AP", "AP50", "precision", "recall"):
            rows.append([key, *(as_text(getattr(own, key)) for own in self.scores)])
        aps = [{own.name: own.AP for own in scores.classes} for scores in self.scores]
        names = [own.name for own in first.classes if own.objects]
        rows += [[f"AP of {name}", *(as_text(own.get(name)) for own in aps)] for name in names]
        verdicts = map(self._verdict, self.models[1:], self.differences)
        return "\n".join([f"Split {first.split}, {counted(first.images, 'image')}", table(rows), *verdicts])

    def _verdict(self, model: str, difference: Difference) -> str:
        verdict = "better" if difference.low > 0 else "worse" if difference.high < 0 else "this may be chance"
        if self.scores[0].images < _FEWEST_IMAGES:
            verdict = "too few images to tell"
        interval = f"95% interval {difference.low:+.3f} to {difference.high:+.3f}"
        return f"{model} against {self.models[0]}: AP {difference.AP:+.3f} ({interval}): {verdict}"


def resampling_weights(images: int) -> Doubles:
    """How often each image [resamples, images] is drawn. Every model gets the same draws."""
    return np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), _RESAMPLES).astype(float)


def difference(first: Scores, other: Scores, first_aps: Doubles, other_aps: Doubles) -> Difference:
    low, high = np.quantile(other_aps - first_aps, [0.025, 0.975]).tolist()
    return Difference(other.AP - first.AP, low, high)


def weighted_aps(
    samples: list[Sample], found: Sequence[Detections], classes: int, weights: Doubles
) -> Doubles:
    """COCO's AP [resamples], where each image counts as often as `weights` says."""
    sums = np.zeros(len(weights))
    counts = np.zeros(len(weights))
    for iou in _IOUS:
        matching = match(samples, list(found), classes, iou)
        objects = matching.objects
        detections = matching.detections
        by_score = np.argsort(-matching.scores, kind="stable")
        for label in np.unique(objects.labels[objects.counted]):
            own = objects.images[objects.counted & (objects.labels == label)]
            totals = weights @ np.bincount(own, minlength=len(samples))
            rows = by_score[(detections.counted & (detections.labels == label))[by_score]]
            hits = matching.found[rows] >= 0
            rows = rows[: np.flatnonzero(hits).max(initial=-1) + 1]  # later ones change nothing
            for place in np.flatnonzero(totals):
                sums[place] += _ap(weights[place, detections.images[rows]], hits[: len(rows)], totals[place])
            counts += totals > 0
    return sums / np.maximum(counts, 1)


def _ap(weights: Doubles, hits: Bools, objects: float) -> float:
    """Of detections, best first."""
    found = weights[hits].cumsum()
    precision = found / np.maximum(weights.cumsum()[hits], 1)
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
    return float(envelope[np.searchsorted(found / objects, _RECALLS)].sum()) / len(_RECALLS)
