"""Scores the model during training, and keeps the best one."""

import random
from pathlib import Path
from time import monotonic

import torch

from frcnn.config import DetectSettings
from frcnn.console import log
from frcnn.data.dataset import Sample
from frcnn.inference.predictor import Predictor
from frcnn.metrics.scores import Scores, score
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.weights.model_file import save_model

# Predicting costs about a third of training, so this keeps validation under a tenth of the run.
_TRAINED_PER_VALIDATED = 4
_LARGEST_SHARE_OF_BUDGET = 0.1


class Validator:
    def __init__(
        self, samples: list[Sample], model_path: Path, budget: float | None, dtype: torch.dtype
    ) -> None:
        # Shuffled, labelled images first: a short budget may only reach the start of the list.
        self.samples = random.Random(0).sample(samples, len(samples))
        self.samples.insert(0, self.samples.pop(next(i for i, s in enumerate(self.samples) if s.has_objects)))
        self.model_path, self.dtype = model_path, dtype
        self.best: Scores | None = None
        self._allowance = budget * _LARGEST_SHARE_OF_BUDGET if budget else None
        self.seconds = self._allowance or 0.0  # what one validation is expected to take
        self._trained_at_last = 0

    def is_due(self, trained: int) -> bool:
        return self.best is None or trained - self._trained_at_last >= _TRAINED_PER_VALIDATED * len(
            self.samples
        )

    def __call__(self, model: FasterRcnn, trained: int) -> Scores:
        """`trained` is the number of images trained on so far."""
        start, found = monotonic(), []
        for detections in Predictor(model, self.dtype).for_scoring(self.samples, DetectSettings()):
            found.append(detections)
            if self._allowance and monotonic() - start > self._allowance:
                break
        if len(found) < len(self.samples):
            log.warning(f"To keep to the time, validation uses {len(found)} of {len(self.samples)} images")
            del self.samples[len(found) :]
        self._allowance = None  # later validations take the same images, so that they compare

        scores = score(self.samples, found, model.spec.classes, "val")
        if self.best is None or scores.AP >= self.best.AP:
            save_model(model, self.model_path)
            self.best = scores
        self.seconds, self._trained_at_last = monotonic() - start, trained
        return scores
