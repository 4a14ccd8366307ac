"""Scores the model during training, and keeps the best one."""

import math
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

import numpy as np

from frcnn.config import DetectOptions, checked
from frcnn.datasets.dataset import count_boxes
from frcnn.inference.predictor import Predictor
from frcnn.metrics.evaluation import Evaluation, evaluate
from frcnn.metrics.scores import Scores, score
from frcnn.metrics.thresholds import best_by_class
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.runtime.distributed import ProcessGroup
from frcnn.training.augment import plain_augmenter
from frcnn.training.interrupts import SignalCatcher
from frcnn.training.loader import Batch, collate
from frcnn.training.preparation import PreparedRun
from frcnn.training.run_folder import MODEL
from frcnn.training.state import Row
from frcnn.training.step import TrainStep
from frcnn.utils.console import log
from frcnn.weights.model_file import load_model, opened_tensors, save_model

# Predicting costs about half of training, so this keeps validation under a tenth of the run.
_TRAINED_PER_VALIDATED = 5
_FIXED_COST = 40  # in images: copying and saving the model, and the loss
_TILE_OVERLAP_COST = 1.5
_LARGEST_SHARE_OF_BUDGET = 0.1
# With fewer objects, a higher AP earlier in the run is more likely luck than a better model.
_OBJECTS_TO_CHOOSE_BY = 50
# The report's galleries draw cases of each class, and decode some validation images for them.
_SECONDS_TO_FINISH = 3.5
_SECONDS_A_CLASS = 0.1
_SECONDS_A_PIXEL = 5e-9
_IMAGES_IN_GALLERIES = 150


class Validation(NamedTuple):
    scores: Scores
    evaluation: Evaluation


class Validator:
    columns = ("AP", "AP50", "AP75", "val_loss")

    def __init__(
        self, run: PreparedRun, step: TrainStep, group: ProcessGroup, signals: SignalCatcher
    ) -> None:
        self.run = run
        self.step = step
        self.group = group
        self.signals = signals
        self.earlier = run.state.validations
        self.samples = run.images.validation[: self.earlier.images]
        self.path = run.folder / MODEL
        budget = run.setup.config.budget
        self._allowance = budget * _LARGEST_SHARE_OF_BUDGET if budget else None
        self._loss_batches = _loss_batches(run)
        self._best: Validation | None = None
        self._best_ap = self._saved_ap()

        self._mean_pixels = float(np.mean([sample.width * sample.height for sample in run.images.validation]))
        self._image_cost = 1.0  # the number of training images that one of these is as large as
        if tiling := run.setup.spec.tiling():
            shown_pixels = _TILE_OVERLAP_COST * self._mean_pixels * tiling.scale**2
            self._image_cost = shown_pixels / run.setup.plan.image_size**2

    def is_due(self, hurried: bool) -> bool:
        """`hurried`: the last validation is near."""
        image_cost = self.run.setup.plan.image_cost
        if self.earlier.trained is None and image_cost == 1:  # a run that is short of time does without
            return True
        cost = self._image_cost * len(self.samples) + _FIXED_COST * self.group.world_size
        trained = image_cost * (self._images_trained() - (self.earlier.trained or 0))
        return not hurried and trained >= _TRAINED_PER_VALIDATED * cost

    def validate(self) -> Row:
        """Saves the model if it is the best so far. Returns the row's `columns`."""
        began = monotonic()
        model = self.step.saved_model
        # Only the first may be cut short. Later ones take the same images, so that their scores compare.
        deadline = began + self._allowance if self._allowance and not self.earlier.trained else math.inf
        result = self._evaluate(model, deadline)
        scores, evaluation = result
        if len(evaluation.samples) < len(self.samples):
            used = len(evaluation.samples)
            log.warning(f"To keep to the time, validation uses {used} of {len(self.samples)} images")
            self.samples = evaluation.samples

        if self._best_ap <= scores.AP or count_boxes(self.samples) < _OBJECTS_TO_CHOOSE_BY:
            if self.group.is_main:
                save_model(
                    model,
                    self.path,
                    _with_best_thresholds(model.spec, evaluation),
                    validation_AP=repr(scores.AP),
                )
            self._best = result
            self._best_ap = scores.AP
        few = max(2, round(self._image_cost * len(self.samples) / 4))  # so that the loss adds little time
        loss = self.step.validation_loss(self._loss_batches[:few])

        self.earlier.images = len(self.samples)
        self.earlier.seconds = monotonic() - began
        self.earlier.trained = self._images_trained()
        return dict(zip(self.columns, (scores.AP, scores.AP50, scores.AP75, loss), strict=True))

    def best(self) -> Validation:
        """One from before the run was resumed is scored again, for the report."""
        return self._best or self._evaluate(load_model(self.path).to(self.run.hardware.device), math.inf)

    def seconds_to_finish(self) -> float:
        """What the last validation, the report and the exit are expected to take."""
        validation = 1.25 * (self.earlier.seconds or self._allowance or 0)
        decoded_pixels = min(len(self.samples), _IMAGES_IN_GALLERIES) * self._mean_pixels
        report = _SECONDS_A_CLASS * len(self.run.setup.spec.classes) + _SECONDS_A_PIXEL * decoded_pixels
        return validation + report + _SECONDS_TO_FINISH

    def _evaluate(self, model: FasterRcnn, deadline: float) -> Validation:
        results = Predictor(model, self.run.hardware.dtype).for_scoring(
            self.samples,
            checked(DetectOptions, {}),
            self.group,
            traced=True,
            should_stop=lambda: bool(self.signals.number) or monotonic() > deadline,
        )
        evaluation = evaluate(self.samples, model.spec.classes, results)
        self.signals.raise_if_caught()
        classes = model.spec.classes
        thresholds = _with_best_thresholds(model.spec, evaluation).thresholds_of(classes)
        scores = score(evaluation.samples, evaluation.found, classes, "val").at(
            evaluation.matching, thresholds
        )
        return Validation(scores, evaluation)

    def _images_trained(self) -> int:
        return self.run.state.step * self.run.setup.plan.recipe.batch

    def _saved_ap(self) -> float:
        """The model file says its own score, since it may be newer than the checkpoint."""
        if not self.earlier.trained or not self.path.exists():
            return -1
        with opened_tensors(self.path, "model file") as file:
            return float((file.metadata() or {}).get("validation_AP", -1))


def _with_best_thresholds(spec: ModelSpec, evaluation: Evaluation) -> ModelSpec:
    matching = evaluation.matching
    by_class = best_by_class(matching, spec.classes) if len(spec.classes) > 1 else {}
    return replace(spec, confidence=matching.best_confidence(), class_confidences=by_class)


def _loss_batches(run: PreparedRun) -> list[Batch]:
    """One image each, without augmentation."""
    rule = run.setup.spec.resize_rule
    if run.setup.crop_side:  # crops have their size already
        rule = replace(rule, long_side=run.setup.crop_side, short_side=None, method="antialiased")
    augmenter = plain_augmenter(run.images.for_the_loss, rule, flip=False)
    rng = np.random.default_rng(0)
    examples = (augmenter.example([index], rng) for index in range(len(augmenter.samples)))
    return [collate([example], augmenter.padding) for example in examples]
