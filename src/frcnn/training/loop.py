"""A training run from start to end."""

from contextlib import closing
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from tqdm import tqdm

from frcnn import __version__
from frcnn.config import TrainSettings, seconds
from frcnn.console import counted, log, progress
from frcnn.data.augment import Augmenter
from frcnn.data.dataset import Dataset, Sample
from frcnn.data.loader import Batch, Loader
from frcnn.data.splitting import training_and_validation
from frcnn.devices import Hardware
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.losses import Losses
from frcnn.ops.nms import triton_works
from frcnn.training import run_folder
from frcnn.training.plan import Plan, prepare
from frcnn.training.run_folder import Run
from frcnn.training.schedule import Schedule
from frcnn.training.step import TrainStep
from frcnn.training.validation import Validator
from frcnn.weights.presets import PRESETS

# Compiling takes a minute or two and should save a fifth of the rest, so a shorter run is better off without.
_SECONDS_THAT_REPAY_COMPILING = 480
# The speed is taken between these steps: the first ones also pay for warming up.
_TIMED_STEPS = (5, 15)
_SECONDS_TO_EXIT = 1.5


def train(
    start: str | FasterRcnn, dataset: Dataset, settings: TrainSettings, hardware: Hardware, started: float
) -> Run:
    """`start` is a preset's name or a trained model; `started` is when the time budget began."""
    device, dtype = hardware
    has_head = (PRESETS[start] if isinstance(start, str) else start).spec.head_width
    if not has_head and len(dataset.classes) > 1:
        log.warning(
            f"This model finds objects without naming them: the {len(dataset.classes)} classes become one"
        )
        dataset = dataset.as_one_class("object")
    training, validation, held_out = training_and_validation(dataset, settings.seed)
    torch.manual_seed(settings.seed)
    model, plan = prepare(start, training, dataset.classes, settings)
    spec, precision = model.spec, str(dtype).removeprefix("torch.")
    config = {
        "data": dataset.source,
        "settings": asdict(settings),
        "plan": asdict(plan),
        "model": asdict(spec),
        "device": str(device),
        "precision": precision,
        "versions": {"frcnn": __version__, "torch": torch.__version__},
    }
    folder = run_folder.start_run(settings.out, config)
    if held_out:
        run_folder.save_held_out(folder, validation)
    length = " or ".join(
        filter(None, [counted(plan.epochs, "epoch") if plan.epochs else None, settings.time])
    )
    log.info(
        f"Training {spec.preset} ({spec.backbone}) at up to {spec.image_size} px, batch {plan.recipe.batch}, "
        f"on {device} in {precision}, for {length}, into {folder}"
    )
    try:
        return _Loop(model, plan, training, validation, settings, hardware, folder, started).run()
    except torch.OutOfMemoryError:
        raise FrcnnError(
            f"{device} ran out of memory at batch {plan.recipe.batch}; lower the batch or imgsz"
        ) from None
    finally:
        run_folder.release_if_unused(folder)


class _Loop:
    def __init__(
        self,
        model: FasterRcnn,
        plan: Plan,
        training: list[Sample],
        validation: list[Sample],
        settings: TrainSettings,
        hardware: Hardware,
        folder: Path,
        started: float,
    ) -> None:
        device, dtype = hardware
        self.plan, self.device, self.folder, self.started = plan, device, folder, started
        self.compile = settings.compile
        budget = seconds(settings.time) if settings.time else None
        self.step = TrainStep(model, plan, device, dtype, graphs=self.compile is not False)
        plain_size = None if plan.recipe.augment else model.spec.input_size
        augmenter = Augmenter(training, model.spec.image_size, plan.canvas, settings.flip, plain_size)
        few_shapes = self.compile or (self.compile is None and triton_works(device))
        self.loader = Loader(augmenter, plan.recipe.batch, settings.seed, device, few_shapes)
        self.loader.mosaic_share = plan.mosaic_share
        self.validate = Validator(validation, folder / run_folder.MODEL, budget, dtype)
        steps = plan.epochs and plan.epochs * self.loader.steps_per_epoch
        self.schedule = Schedule(steps, budget and started + budget)
        self.timing_since = monotonic()

    def run(self) -> Run:
        schedule, loader = self.schedule, self.loader
        layout = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with (
            closing(loader.batches()) as batches,
            progress(total=1, bar_format=layout, smoothing=0.02) as bar,
        ):
            while not schedule.finished:
                schedule.reserve = 1.25 * self.validate.seconds + _SECONDS_TO_EXIT
                schedule.resume()
                began, losses = monotonic(), []
                for batch in islice(batches, loader.steps_per_epoch):
                    losses.append(self._train_on(batch.to(self.device)))
                    speed = len(losses) * self.plan.recipe.batch / (monotonic() - began)
                    bar.set_postfix_str(f"epoch {self._epochs():.1f}, {speed:.1f} images/s", refresh=False)
                    bar.update(schedule.progress - bar.n)
                    if schedule.finished:
                        break
                self._end_epoch(torch.stack(losses).cpu(), began)
        assert self.validate.best is not None
        elapsed = monotonic() - self.started
        if schedule.deadline and monotonic() > schedule.deadline:
            log.warning(
                f"The time given was too short: start-up, training and validation took {elapsed:.0f} s"
            )
        return Run(self.folder, self.validate.best, self._epochs(), round(elapsed, 1))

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
        elif seconds_left > 60 and self.schedule.deadline is None:
            log.info(f"About {tqdm.format_interval(seconds_left)} of training to go")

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
        row |= {"skipped_steps": skipped, "AP": None, "AP50": None, "AP75": None}
        line = f"epoch {row['epoch']:<6g} loss {row['loss']:.3f}"
        if skipped:
            line += f" ({counted(skipped, 'step')} skipped: not finite)"

        trained = self.schedule.step * self.plan.recipe.batch
        room = self.schedule.seconds_left(float("inf")) > 2 * self.schedule.reserve or not self.validate.best
        if self.schedule.finished or (room and self.validate.is_due(trained)):
            scores = self.validate(self.step.average, trained)
            row |= {"AP": scores.AP, "AP50": scores.AP50, "AP75": scores.AP75}
            log.info(f"{line}  val AP {scores.AP:.3f}  AP50 {scores.AP50:.3f}")
        elif skipped:
            log.warning(line)
        run_folder.append_metrics(self.folder, row)

    def _epochs(self) -> float:
        return round(self.schedule.step / self.loader.steps_per_epoch, 2)
