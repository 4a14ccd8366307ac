"""Several models' scores on the same images, and whether their differences are more than chance."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from frcnn.metrics import coco
from frcnn.metrics.overlaps import Overlaps
from frcnn.metrics.scores import Scores, as_text
from frcnn.utils.arrays import Doubles
from frcnn.utils.console import counted, table

_RESAMPLES = 1000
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
        verdicts = map(self._verdict, self.models[1:], self.differences, strict=True)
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


def weighted_aps(overlaps: Overlaps, class_count: int, weights: Doubles) -> Doubles:
    """COCO's AP [resamples], where each image counts as often as `weights` says."""
    ranker = coco.Ranker(overlaps, class_count)
    objects = overlaps.objects
    sums = np.zeros(len(weights))
    counts = np.zeros(len(weights))
    for iou in coco.IOUS:
        for label, (rows, hits) in enumerate(ranker.rankings(iou, coco.ANY_AREA)):
            own = objects.images[objects.counted & (objects.labels == label)]
            totals = weights @ np.bincount(own, minlength=weights.shape[1])
            end = np.flatnonzero(hits).max(initial=-1) + 1  # later ones change nothing
            images = overlaps.detections.images[rows[:end]]
            for place in np.flatnonzero(totals):
                sums[place] += coco.average_precision(hits[:end], weights[place, images], totals[place])
            counts += totals > 0
    return sums / np.maximum(counts, 1)
