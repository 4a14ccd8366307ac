"""Scores the model during training, and keeps the best one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from frcnn.config import DetectSettings
from frcnn.console import log
from frcnn.data.dataset import Sample, count_boxes
from frcnn.devices import Hardware
from frcnn.inference.predictor import Predictor
from frcnn.metrics.examination import Examination, examine
from frcnn.metrics.scores import Scores, score
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.team.members import current_team
from frcnn.training.checkpoint import Validations
from frcnn.training.run_folder import MODEL
from frcnn.training.stopping import Stopped, StopRequest
from frcnn.weights.model_file import load_model, opened_tensors, save_model

# Predicting costs about half of training, so this keeps validation under a tenth of the run.
_TRAINED_PER_VALIDATED = 5
_FIXED_COST = 40  # in images: copying and saving the model, and the loss
_LARGEST_SHARE_OF_BUDGET = 0.1
# With fewer objects, a higher AP earlier in the run is more likely luck than a better model.
_OBJECTS_TO_CHOOSE_BY = 50


class Best(NamedTuple):
    scores: Scores
    examination: Examination


class Validator:
    def __init__(
        self,
        samples: list[Sample],
        folder: Path,
        budget: float | None,
        hardware: Hardware,
        cost: float,
        done: Validations,
        stop: StopRequest,
    ) -> None:
        """`cost` is the number of training pictures that one of these images is as large as."""
        self.samples, self.path, self.hardware, self.cost = (
            samples[: done.images],
            folder / MODEL,
            hardware,
            cost,
        )
        self.done, self.stop, self.team = done, stop, current_team.get()
        self._allowance = budget * _LARGEST_SHARE_OF_BUDGET if budget else None
        self._best: Best | None = None
        # The file says its own score, since it may be newer than the checkpoint.
        self._best_ap = -1.0
        if done.trained and self.path.exists():
            with opened_tensors(self.path, "model file") as file:
                self._best_ap = float((file.metadata() or {}).get("validation_AP", -1))

    @property
    def seconds(self) -> float:
        """What one validation is expected to take."""
        return self.done.seconds or self._allowance or 0

    def is_due(self, trained: int, hurried: bool) -> bool:
        wait = _TRAINED_PER_VALIDATED * (self.cost * len(self.samples) + _FIXED_COST * self.team.size)
        return self.done.trained is None or (not hurried and trained - self.done.trained >= wait)

    def __call__(self, model: FasterRcnn, trained: int, loss: Callable[[], float]) -> tuple[Scores, float]:
        """`trained` is the number of images trained on so far."""
        start, allowance = monotonic(), None if self.done.trained else self._allowance
        result = self._examine(model, lambda: bool(allowance and monotonic() - start > allowance))
        scores, examination = result
        if (done := len(examination.samples)) < len(self.samples):
            log.warning(f"To keep to the time, validation uses {done} of {len(self.samples)} images")
        self.samples = examination.samples  # later ones must compare with this one

        if self._best_ap <= scores.AP or count_boxes(self.samples) < _OBJECTS_TO_CHOOSE_BY:
            if self.team.leads:
                spec = replace(model.spec, confidence=examination.matching.best_confidence())
                save_model(model, self.path, spec, validation_AP=repr(scores.AP))
            self._best, self._best_ap = result, scores.AP
        measured = loss()
        self.done.images, self.done.seconds, self.done.trained = done, monotonic() - start, trained
        return scores, measured

    def best(self) -> Best:
        """One from before the run was resumed is scored again, for the report."""
        return self._best or self._examine(load_model(self.path).to(self.hardware.device), bool)

    def _examine(self, model: FasterRcnn, out_of_time: Callable[[], bool]) -> Best:
        results = Predictor(model, self.hardware.dtype).for_scoring(
            self.samples, DetectSettings(), True, lambda: bool(self.stop.number) or out_of_time()
        )
        examination = examine(self.samples, model.spec.classes, results)
        if signal := self.team.most(self.stop.number)[0]:
            raise Stopped(int(signal))
        return Best(score(examination.samples, examination.found, model.spec.classes, "val"), examination)
