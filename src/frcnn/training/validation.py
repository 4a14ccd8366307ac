"""Scores the model during training, and keeps the best one."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import torch

from frcnn.config import DetectSettings
from frcnn.console import log
from frcnn.data.dataset import Sample, count_boxes
from frcnn.inference.predictor import Predictor
from frcnn.inference.streaming import Result
from frcnn.metrics.examination import Examination, examine
from frcnn.metrics.scores import Scores, score
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.weights.model_file import save_model

# Predicting costs about half of training, so this keeps validation under a tenth of the run.
_TRAINED_PER_VALIDATED = 5
_FIXED_COST = 40  # in images: copying and saving the model, and the loss
_LARGEST_SHARE_OF_BUDGET = 0.1
# With fewer objects, a higher AP earlier in the run is more likely luck than a better model.
_OBJECTS_TO_CHOOSE_BY = 50


class Best(NamedTuple):
    scores: Scores
    examination: Examination


def shuffled(samples: list[Sample]) -> list[Sample]:
    """With a labelled image first: a short budget may only reach the start of the list."""
    samples = random.Random(0).sample(samples, len(samples))
    samples.insert(0, samples.pop(next(i for i, sample in enumerate(samples) if sample.has_objects)))
    return samples


class Validator:
    def __init__(
        self, samples: list[Sample], model_path: Path, budget: float | None, dtype: torch.dtype, cost: float
    ) -> None:
        """`cost` is the number of training pictures that one of these images is as large as."""
        self.samples, self.model_path, self.dtype, self.cost = samples, model_path, dtype, cost
        self.best: Best | None = None
        self._allowance = budget * _LARGEST_SHARE_OF_BUDGET if budget else None
        self.seconds = self._allowance or 0.0  # what one validation is expected to take
        self._trained_at_last = 0

    def is_due(self, trained: int) -> bool:
        wait = _TRAINED_PER_VALIDATED * (self.cost * len(self.samples) + _FIXED_COST)
        return self.best is None or trained - self._trained_at_last >= wait

    def __call__(self, model: FasterRcnn, trained: int) -> Scores:
        """`trained` is the number of images trained on so far."""
        start, classes = monotonic(), model.spec.classes
        results = Predictor(model, self.dtype).for_scoring(self.samples, DetectSettings(), traced=True)
        examination = examine(self.samples, classes, self._within_allowance(results, start))
        if (done := len(examination.samples)) < len(self.samples):
            log.warning(f"To keep to the time, validation uses {done} of {len(self.samples)} images")
        self.samples, self._allowance = examination.samples, None  # later ones must compare with this one

        scores = score(self.samples, examination.found, classes, "val")
        if (
            not self.best
            or scores.AP >= self.best.scores.AP
            or count_boxes(self.samples) < _OBJECTS_TO_CHOOSE_BY
        ):
            spec = replace(model.spec, confidence=examination.matching.best_confidence())
            save_model(model, self.model_path, spec)
            self.best = Best(scores, examination)
        self.seconds, self._trained_at_last = monotonic() - start, trained
        return scores

    def _within_allowance(self, results: Iterable[Result], start: float) -> Iterator[Result]:
        for result in results:
            yield result
            if self._allowance and monotonic() - start > self._allowance:
                return
