"""The steps of a run, with the validations between them."""

from contextlib import closing
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from frcnn.config import TrainSettings, seconds
from frcnn.console import counted, log, progress
from frcnn.data.augment import Augmenter
from frcnn.data.dataset import Sample
from frcnn.data.loader import Batch, Loader, collate
from frcnn.devices import Hardware
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.losses import Losses
from frcnn.ops.nms import triton_works
from frcnn.training import run_folder
from frcnn.training.history import History
from frcnn.training.plan import Plan
from frcnn.training.schedule import Schedule
from frcnn.training.step import TrainStep
from frcnn.training.validation import Best, Validator

# Compiling takes a minute or two and should save a fifth of the rest, so a shorter run is better off without.
_SECONDS_THAT_REPAY_COMPILING = 480
# The speed is taken between these steps: the first ones also pay for warming up.
_TIMED_STEPS = (5, 15)
_VALIDATION_SHARE = 0.1
# The report's galleries draw cases of each class, and decode some validation images for them.
_SECONDS_TO_FINISH, _SECONDS_A_CLASS, _SECONDS_A_PIXEL, _IMAGES_IN_GALLERIES = 3.5, 0.05, 5e-9, 150


class Pictures(NamedTuple):
    training: list[Sample]  # images or their crops
    validation: list[Sample]  # whole images
    for_the_loss: list[Sample]  # a few of those, or of their crops


class Outcome(NamedTuple):
    folder: Path
    best: Best
    epochs: float


class Loop:
    def __init__(
        self,
        model: FasterRcnn,
        plan: Plan,
        pictures: Pictures,
        settings: TrainSettings,
        hardware: Hardware,
        folder: Path,
        started: float,
    ) -> None:
        (device, dtype), spec = hardware, model.spec
        self.plan, self.device, self.folder, self.started = plan, device, folder, started
        self.compile, self.classes, self.history = settings.compile, spec.classes, History(folder)
        budget = seconds(settings.time) if settings.time else None
        self.step = TrainStep(model, plan, device, dtype, graphs=self.compile is not False)
        plain_size = None if plan.recipe.augment else spec.input_size
        augmenter = Augmenter(pictures.training, plan.image_size, plan.canvas, settings.flip, plain_size)
        few_shapes = self.compile or (self.compile is None and triton_works(device))
        self.loader = Loader(augmenter, plan.recipe.batch, settings.seed, device, few_shapes)
        self.loader.mosaic_share = plan.mosaic_share

        plain = Augmenter(
            pictures.for_the_loss, 0, (0, 0), False, _own_size if spec.tile else spec.input_size
        )
        examples = (
            plain.example(index, np.random.default_rng(0), False) for index in range(len(plain.samples))
        )
        self.loss_batches = [collate([example]) for example in examples]
        self.pixels = float(np.mean([sample.width * sample.height for sample in pictures.validation]))
        tiling = spec.tiling()
        cost = 1.5 * self.pixels * tiling.scale**2 / plan.image_size**2 if tiling else 1  # tiles overlap
        self.validate = Validator(pictures.validation, folder / run_folder.MODEL, budget, dtype, cost)

        steps = plan.epochs and plan.epochs * self.loader.steps_per_epoch
        self.schedule = Schedule(steps, budget and started + budget)
        self.timing_since = monotonic()

    def run(self) -> Outcome:
        schedule, loader = self.schedule, self.loader
        layout = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with (
            closing(loader.batches()) as batches,
            progress(total=1, bar_format=layout, smoothing=0.02) as bar,
        ):
            while not schedule.finished:
                schedule.reserve = self._seconds_to_finish()
                schedule.resume()
                began, losses = monotonic(), []
                for batch in islice(batches, loader.steps_per_epoch):
                    if not schedule.step:
                        run_folder.save_batch(self.folder, batch, self.classes)
                    losses.append(self._train_on(batch.to(self.device)))
                    speed = len(losses) * self.plan.recipe.batch / (monotonic() - began)
                    bar.set_postfix_str(f"epoch {self._epochs():.1f}, {speed:.1f} images/s", refresh=False)
                    bar.update(schedule.progress - bar.n)
                    if schedule.finished:
                        break
                self._end_epoch(torch.stack(losses).cpu(), began)
        assert self.validate.best is not None
        return Outcome(self.folder, self.validate.best, self._epochs())

    def _train_on(self, batch: Batch) -> torch.Tensor:
        schedule = self.schedule
        losses = self.step(batch, schedule.rate(self.plan.recipe.rate_drops))
        schedule.advance()
        self.loader.mosaic_share = self.plan.mosaic_share if schedule.allows_mosaics else 0
        first, last = _TIMED_STEPS
        if schedule.step in _TIMED_STEPS:
            losses.cpu()  # waits for the device, which may be many steps behind
        if schedule.step == first:
            self.timing_since = monotonic()
        elif schedule.step == last:
            self._consider_compiling(
                batch, schedule.seconds_left((monotonic() - self.timing_since) / (last - first))
            )
        return losses

    def _consider_compiling(self, batch: Batch, seconds_left: float) -> None:
        repays = triton_works(self.device) and seconds_left > _SECONDS_THAT_REPAY_COMPILING
        if repays if self.compile is None else self.compile:
            log.info("Compiling the step; this takes a minute or two")
            self.step.compile()
            self.step(batch, 0)  # compiles now, so that the schedule does not take the wait for progress
            self.schedule.resume()
        if self.schedule.deadline is None:
            log.info(
                f"About {tqdm.format_interval(seconds_left * (1 + _VALIDATION_SHARE))} of training to go"
            )

    def _end_epoch(self, losses: torch.Tensor, began: float) -> None:
        """losses: [steps, 4]"""
        finite = losses.isfinite().all(1)
        skipped = int((~finite).sum())
        if skipped > len(losses) / 2:
            raise FrcnnError(
                f"{self.folder}: the loss is not finite in epoch {self._epochs():g}; try a lower lr"
            )
        means = losses[finite].mean(0).tolist()
        row: dict[str, Any] = {"epoch": self._epochs(), "seconds": monotonic() - self.started}
        row |= {"images_per_second": len(losses) * self.plan.recipe.batch / (monotonic() - began)}
        row |= {
            "lr": self.plan.recipe.lr * self.schedule.rate(self.plan.recipe.rate_drops),
            "loss": sum(means),
        }
        row |= dict(zip(Losses._fields, means, strict=True))
        row |= {"skipped_steps": skipped, "AP": None, "AP50": None, "AP75": None, "val_loss": None}
        line = f"epoch {row['epoch']:<6g} loss {row['loss']:.3f}"
        if skipped:
            line += f" ({counted(skipped, 'step')} skipped: not finite)"

        trained = self.schedule.step * self.plan.recipe.batch
        room = self.schedule.seconds_left(float("inf")) > 2 * self.schedule.reserve or not self.validate.best
        if self.schedule.finished or (room and self.validate.is_due(trained)):
            scores = self.validate(self.step.average, trained)
            row |= {"AP": scores.AP, "AP50": scores.AP50, "AP75": scores.AP75}
            row["val_loss"] = self._validation_loss()
            log.info(f"{line}  val AP {scores.AP:.3f}  AP50 {scores.AP50:.3f}")
        elif skipped:
            log.warning(line)
        self.history.append(self.schedule.step, row)

    def _validation_loss(self) -> float:
        """On few enough pictures to add little to a validation, whose time it counts towards."""
        began, count = monotonic(), max(2, round(self.validate.cost * len(self.validate.samples) / 4))
        loss = self.step.validation_loss(self.loss_batches[:count])
        self.validate.seconds += monotonic() - began
        return loss

    def _seconds_to_finish(self) -> float:
        """The last validation, the report and the exit."""
        decoded = min(len(self.validate.samples), _IMAGES_IN_GALLERIES) * self.pixels
        report = _SECONDS_A_CLASS * len(self.classes) + _SECONDS_A_PIXEL * decoded
        return 1.25 * self.validate.seconds + _SECONDS_TO_FINISH + report

    def _epochs(self) -> float:
        return round(self.schedule.step / self.loader.steps_per_epoch, 2)


def _own_size(width: int, height: int) -> tuple[int, int]:
    return width, height
