"""The steps of a run, with the validations and checkpoints between them."""

import shlex
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from frcnn.config import seconds
from frcnn.console import counted, log, progress
from frcnn.data.augment import Augmenter
from frcnn.data.loader import Batch, Loader, collate
from frcnn.devices import Hardware
from frcnn.errors import FrcnnError, first_line
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.losses import LOSSES
from frcnn.ops.nms import triton_works
from frcnn.team.members import current_team
from frcnn.training import run_folder
from frcnn.training.checkpoint import Checkpoint, CheckpointWriter, Epoch
from frcnn.training.cropping import Pictures
from frcnn.training.history import History
from frcnn.training.schedule import Schedule
from frcnn.training.step import TrainStep
from frcnn.training.stopping import Stopped, StopRequest
from frcnn.training.tally import KeepsFailing, LossTally
from frcnn.training.validation import Best, Validator

SECONDS_BETWEEN_CHECKPOINTS = 120
# Compiling takes a minute or two and should save a fifth of the rest, so a shorter run is better off without.
_SECONDS_THAT_REPAY_COMPILING = 480
# The speed is taken between these steps: the first ones also pay for warming up.
_TIMED_STEPS = (5, 15)
_VALIDATION_SHARE = 0.1
# The report's galleries draw cases of each class, and decode some validation images for them.
_SECONDS_TO_FINISH, _SECONDS_A_CLASS, _SECONDS_A_PIXEL, _IMAGES_IN_GALLERIES = 3.5, 0.05, 5e-9, 150


class Outcome(NamedTuple):
    best: Best
    epochs: float
    started: float  # when the run would have begun, had it never stopped


class Loop:
    def __init__(
        self, model: FasterRcnn, saved: Checkpoint, pictures: Pictures, hardware: Hardware, folder: Path
    ) -> None:
        """Goes on from `saved`, whose weights `model` holds."""
        (device, dtype), spec, plan = hardware, model.spec, saved.setup.plan
        settings, self.done = saved.setup.order.settings, saved.progress
        self.plan, self.device, self.folder, self.team = plan, device, folder, current_team.get()
        self.compile, self.classes, self.history = settings.compile, spec.classes, History(folder)
        self.started, self.first_step = monotonic() - self.done.seconds, self.done.step
        self.checkpoints, self.stop = CheckpointWriter(folder, saved.setup, saved.inventory), StopRequest()

        self.step = TrainStep(model, plan, device, dtype, self.compile is not False, settings.seed)
        if self.done.step:
            self.step.load_state(saved.tensors, self.done.step)
        saved.tensors.clear()  # they map the file, which is about to be replaced
        plain_size = None if plan.recipe.augment else spec.input_size
        augmenter = Augmenter(pictures.training, plan.image_size, plan.canvas, settings.flip, plain_size)
        few_shapes = self.compile or (self.compile is None and triton_works(device))
        self.loader = Loader(augmenter, plan.recipe.batch, settings.seed, device, few_shapes)
        self.tally = LossTally(self.done, self.loader.images_of)

        budget = seconds(settings.time) if settings.time else None
        steps = plan.epochs and plan.epochs * self.loader.steps_per_epoch
        schedule = self.schedule = Schedule(steps, budget and self.started + budget)
        schedule.step, schedule.progress = self.done.step, self.done.share
        self.loader.mosaic_share = lambda step: plan.mosaic_share * schedule.allows_mosaics(step)

        sizing = _own_size if spec.tile else spec.input_size
        plain, rng = Augmenter(pictures.for_the_loss, 0, (0, 0), False, sizing), np.random.default_rng(0)
        self.loss_batches = [collate([plain.example([index], rng)]) for index in range(len(plain.samples))]
        self.pixels = float(np.mean([sample.width * sample.height for sample in pictures.validation]))
        tiling = spec.tiling()
        cost = 1.5 * self.pixels * tiling.scale**2 / plan.image_size**2 if tiling else 1  # tiles overlap
        self.validate = Validator(
            pictures.validation, folder, budget, hardware, cost, self.done.validations, self.stop
        )
        self.timing_since = self.saved_at = monotonic()
        self.warming_up = True

    def run(self) -> Outcome:
        with self.stop:
            try:
                self._train()
                best = self.validate.best()
            except KeepsFailing:
                raise
            except Stopped as stopped:
                self._save_and_say_so()
                raise stopped.usual_effect from None
            except (FrcnnError, OSError) as error:  # none leaves a step half done
                try:
                    self._save_and_say_so()
                except FrcnnError:
                    log.warning(f"The last checkpoint is whole. {self._how_to_resume()}")
                if isinstance(error, OSError):
                    raise FrcnnError(f"{error.filename or self.folder}: {first_line(error)}") from error
                raise
            finally:
                with suppress(FrcnnError):
                    self.checkpoints.wait()
        if self.stop.number:  # it came too late to be met
            raise Stopped(self.stop.number).usual_effect
        return Outcome(best, self._epochs(), self.started)

    def _train(self) -> None:
        schedule, done = self.schedule, self.done
        if self.team.leads:
            self.history.rewrite(done.history)  # the files may be ahead of the checkpoint
        if self.compile:
            self._start_compiling()
        layout = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with (
            closing(self.loader.batches(done.step)) as batches,
            progress(total=1, initial=done.share, bar_format=layout, smoothing=0.02) as bar,
        ):
            while True:
                if schedule.finished or done.step % self.loader.steps_per_epoch == 0:
                    self._end_epoch()
                if schedule.finished:
                    return
                self._take_step(batches)
                speed = self._speed((done.step - 1) % self.loader.steps_per_epoch + 1)
                bar.set_postfix_str(f"epoch {self._epochs():.1f}, {speed:.1f} images/s", refresh=False)
                bar.update(done.share - bar.n)
                if (
                    not self.checkpoints.is_busy()
                    and monotonic() > self.saved_at + SECONDS_BETWEEN_CHECKPOINTS
                ):
                    self._save()

    def _take_step(self, batches: Iterator[Batch]) -> None:
        schedule, done, began = self.schedule, self.done, monotonic()
        batch = next(batches)
        if not done.step and self.team.leads:
            run_folder.save_batch(self.folder, batch, self.classes)
        batch = batch.to(self.device)
        if done.step == self.first_step:
            self.step.gradients.fit_to_memory(batch)
        losses = self.step(batch, schedule.rate(self.plan.recipe.rate_drops))
        if self.warming_up:  # the schedule must not take that wait for progress
            self.warming_up = False
            schedule.resume()
        schedule.reserve = self._seconds_to_finish()
        schedule.advance()
        done.step, done.share = schedule.step, schedule.progress
        self.tally.add(losses)
        # Clocks differ, and a signal may reach only one process.
        done.share, signal = self.team.most(done.share, self.stop.number)
        schedule.progress = done.share
        if done.step - self.first_step in _TIMED_STEPS:
            self._time_steps()
        done.epoch.seconds += monotonic() - began
        if signal:
            raise Stopped(int(signal))

    def _time_steps(self) -> None:
        self.tally.read()  # waits for the device, which may be many steps behind
        first, last = _TIMED_STEPS
        since, self.timing_since = self.timing_since, monotonic()
        if self.done.step - self.first_step == first:
            return
        (left,) = self.team.most(self.schedule.seconds_left((monotonic() - since) / (last - first)))
        if self.compile is None and triton_works(self.device) and left > _SECONDS_THAT_REPAY_COMPILING:
            self._start_compiling()
        if self.schedule.deadline is None:
            log.info(f"About {tqdm.format_interval(left * (1 + _VALIDATION_SHARE))} of training to go")

    def _start_compiling(self) -> None:
        log.info("Compiling the step; this takes a minute or two")
        self.step.gradients.compile()
        self.warming_up = True

    def _end_epoch(self) -> None:
        began, done, schedule, recipe = monotonic(), self.done, self.schedule, self.plan.recipe
        self.tally.read()
        if not (epoch := done.epoch).steps:  # it ended before the checkpoint
            return
        epoch.seconds += monotonic() - began
        means = [total / (epoch.steps - epoch.skipped or np.nan) for total in epoch.loss_sums]
        row: dict[str, Any] = {"epoch": self._epochs(), "seconds": monotonic() - self.started}
        row |= {
            "images_per_second": self._speed(epoch.steps),
            "lr": recipe.lr * schedule.rate(recipe.rate_drops),
        }
        row |= {"loss": sum(means), **dict(zip(LOSSES, means, strict=True))}
        row |= {"skipped_steps": epoch.skipped, "AP": None, "AP50": None, "AP75": None, "val_loss": None}

        trained = done.step * recipe.batch
        (hurried,) = self.team.most(schedule.seconds_left(np.inf) <= 2 * self._seconds_to_finish())
        if schedule.finished or self.validate.is_due(trained, bool(hurried)):
            scores, row["val_loss"] = self.validate(self.step.average, trained, self._validation_loss)
            row |= {"AP": scores.AP, "AP50": scores.AP50, "AP75": scores.AP75}
            skipped = f" ({counted(epoch.skipped, 'step')} skipped)" * bool(epoch.skipped)
            summary = f"loss {row['loss']:.3f}{skipped}  val AP {scores.AP:.3f}  AP50 {scores.AP50:.3f}"
            log.info(f"epoch {row['epoch']:<6g} {summary}")
        done.epoch = Epoch()
        done.history.append((done.step, row))
        if self.team.leads:
            self.history.append(done.step, row)
        # On a disk slower than an epoch, training does not wait for it.
        if not schedule.finished and not self.checkpoints.is_busy():
            self._save()
        schedule.resume()

    def _validation_loss(self) -> float:
        """On few enough pictures to add little to a validation."""
        count = max(2, round(self.validate.cost * len(self.validate.samples) / 4))
        return self.step.validation_loss(self.loss_batches[:count])

    def _save(self) -> None:
        if self.team.leads:
            self.tally.read()
            self.saved_at = monotonic()
            self.done.seconds = self.saved_at - self.started
            self.checkpoints.start(self.done, self.step.state())

    def _save_and_say_so(self) -> None:
        if self.done.step:
            self._save()
            self.checkpoints.wait()
            log.warning(f"The run is saved at epoch {self._epochs():g}. {self._how_to_resume()}")

    def _how_to_resume(self) -> str:
        return f"To go on: frcnn train --resume {shlex.quote(str(self.folder))}"

    def _speed(self, steps: int) -> float:
        return steps * self.plan.recipe.batch / max(self.done.epoch.seconds, 1e-6)

    def _seconds_to_finish(self) -> float:
        """The last validation, the report and the exit."""
        decoded = min(len(self.validate.samples), _IMAGES_IN_GALLERIES) * self.pixels
        report = _SECONDS_A_CLASS * len(self.classes) + _SECONDS_A_PIXEL * decoded
        return 1.25 * self.validate.seconds + _SECONDS_TO_FINISH + report

    def _epochs(self) -> float:
        return round(self.done.step / self.loader.steps_per_epoch, 2)


def _own_size(width: int, height: int) -> tuple[int, int]:
    return width, height
