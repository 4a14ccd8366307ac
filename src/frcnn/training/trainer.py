"""A whole run, from the user's request to the finished folder. Read this file first.

`train` opens the run, fits the model and writes the result. `Trainer` holds the loop. Whatever only watches
the loop (history, TensorBoard, the progress bar, checkpoints) is a callback.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from time import monotonic

from frcnn.datasets.dataset import Dataset
from frcnn.errors import FrcnnError, first_line
from frcnn.ops.triton_check import triton_works
from frcnn.runtime import memory
from frcnn.runtime.devices import choose_hardware
from frcnn.runtime.distributed import ProcessGroup
from frcnn.training import run_folder
from frcnn.training.augment import training_augmenter
from frcnn.training.callbacks import AutoCompile, Callback, default_callbacks
from frcnn.training.interrupts import Interrupted, SignalCatcher
from frcnn.training.loader import Batch, Loader
from frcnn.training.loss_meter import Diverged, LossMeter
from frcnn.training.preparation import PreparedRun, Start, join_run, open_run
from frcnn.training.run_config import RunConfig
from frcnn.training.run_folder import Run
from frcnn.training.schedule import Schedule
from frcnn.training.state import Epoch, EpochCallback, Row
from frcnn.training.step import TrainStep
from frcnn.training.user_transform import UserFunction
from frcnn.training.validation import Validation, Validator
from frcnn.utils.console import log


def train(
    config: RunConfig,
    start: Start,
    group: ProcessGroup,
    started: float,
    on_epoch_end: Sequence[EpochCallback],
    write_report: Callable[[Path, Dataset, Validation], Path],
) -> Run:
    """The main process's part. The time given counts from `started`, a reading of `monotonic`."""
    hardware = choose_hardware(config.device, config.precision)
    with open_run(config, start, hardware, group, started) as run:
        with _explaining_out_of_memory(run):
            trainer = Trainer(run, group, default_callbacks(run, on_epoch_end), config.transform)
            best = trainer.fit()
        report = write_report(run.folder, run.dataset, best)
        result = Run(run.folder, best.scores, trainer.epochs, round(trainer.seconds, 1), report)
        run_folder.finish(result)
    if config.budget and result.seconds > config.budget:
        log.warning(
            f"The time given was too short: start-up, training and scoring took {result.seconds:.0f} s"
        )
    return group.broadcast(result)


def train_as_worker(config: RunConfig, group: ProcessGroup) -> Run:
    """Every other process's part: the same loop, with nothing printed or written."""
    hardware = choose_hardware(config.device, config.precision)
    with join_run(hardware, group) as run, _explaining_out_of_memory(run):
        Trainer(run, group, [AutoCompile()], config.transform).fit()
    return group.broadcast()


class Trainer:
    def __init__(
        self,
        run: PreparedRun,
        group: ProcessGroup,
        callbacks: Sequence[Callback],
        transform: UserFunction | None = None,
    ) -> None:
        """Goes on from `run.state`, which for a new run is at step 0."""
        plan = run.setup.plan
        options = run.setup.config.options
        device = run.hardware.device
        self.run = run
        self.state = run.state
        self.recipe = plan.recipe
        self.group = group
        self.callbacks = callbacks
        self.should_stop = False  # a callback sets this to end the run after the epoch
        self.first_step = run.state.step
        self._started = monotonic() - run.state.seconds  # as if the run had never been stopped
        self._warming_up = True
        self._signals = SignalCatcher(group)

        use_graphs = options["compile"] is not False and triton_works(device)  # NMS must stay on the device
        self.step = TrainStep(run.model, plan, run.hardware, group, options["seed"], use_graphs)
        if self.state.step:
            self.step.load_state_dict(run.saved_tensors)
        run.saved_tensors.clear()  # they map the checkpoint, which is about to be replaced
        self.loader = Loader(
            training_augmenter(run.images.training, run.model.spec, plan, options, transform),
            plan.recipe.batch,
            options["seed"],
            device,
            group,
            few_shapes=use_graphs or bool(options["compile"]),
            mosaic_share=lambda step: plan.mosaic_share if self.schedule.allows_mosaics(step) else 0,
        )
        steps = plan.epochs and plan.epochs * self.loader.steps_per_epoch
        budget = run.setup.config.budget
        self.schedule: Schedule = Schedule(self.state, steps, deadline=budget and self._started + budget)
        self.loss_meter = LossMeter(self.state, run.model.loss_names, self.loader.images_of)
        self.validator = Validator(run, self.step, group, self._signals)

    def fit(self) -> Validation:
        """Trains to the end of the schedule, and returns the best model's validation."""
        with self._running(), closing(self.loader.batches(self.state.step)) as batches:
            while not self.state.finished:
                while not self._epoch_is_over():
                    self.train_step(batches)
                self.end_epoch()
            return self.validator.best()

    def train_step(self, batches: Iterator[Batch]) -> None:
        state = self.state
        began = monotonic()
        batch = next(batches)
        for callback in self.callbacks:
            callback.on_step_start(self, batch)

        batch = batch.to(self.run.hardware.device)
        if state.step == self.first_step:
            self.step.gradients.fit_to_memory(batch)
        losses = self.step(batch, state.step, self.schedule.lr_scale(self.recipe.lr_drops))

        if self._warming_up:  # the schedule must not take that wait for progress
            self._warming_up = False
            self.schedule.restart_clock()
        self.schedule.advance(reserve=self.validator.seconds_to_finish())
        self.loss_meter.add(losses)
        # Clocks differ, and a signal may reach only one process.
        state.progress, signal = self.group.all_reduce_max(state.progress, self._signals.number)
        state.epoch.seconds += monotonic() - began
        if signal:
            raise Interrupted.by_signal(int(signal))
        for callback in self.callbacks:
            callback.on_step_end(self)

    def end_epoch(self) -> None:
        row = self._training_row()
        if self._validation_is_due():
            row |= self.validator.validate()
        self.state.history.append((self.state.step, row))
        self.state.epoch = Epoch()
        for callback in self.callbacks:
            callback.on_epoch_end(self, row)
        if self.group.any(self.should_stop):
            self._stop_early(row)
        self.schedule.restart_clock()

    def compile(self) -> None:
        log.info("Compiling the step; this takes a minute or two")
        self.step.gradients.compile()
        self._warming_up = True

    @property
    def epochs(self) -> float:
        return round(self.state.step / self.loader.steps_per_epoch, 2)

    @property
    def seconds(self) -> float:
        """Of the whole run, with start-up and the time before it was resumed."""
        return monotonic() - self._started

    @property
    def images_per_second(self) -> float:
        """In this epoch."""
        epoch = self.state.epoch
        return epoch.steps * self.recipe.batch / max(epoch.seconds, 1e-6)

    def _epoch_is_over(self) -> bool:
        return self.state.progress >= 1 or self.state.epoch.steps == self.loader.steps_per_epoch

    def _training_row(self) -> Row:
        """The epoch's row of `metrics.csv`, with the validation's cells empty."""
        began = monotonic()
        losses = self.loss_meter.epoch_means()
        self.state.epoch.seconds += monotonic() - began  # reading them waits for the device
        return {
            "epoch": self.epochs,
            "seconds": self.seconds,
            "images_per_second": self.images_per_second,
            "lr": self.recipe.lr * self.schedule.lr_scale(self.recipe.lr_drops),
            "loss": sum(losses.values()),
            **losses,
            "skipped_steps": self.state.epoch.skipped,
            **dict.fromkeys(Validator.columns),
        }

    def _validation_is_due(self) -> bool:
        near_the_end = self.schedule.seconds_left(math.inf) <= 2 * self.validator.seconds_to_finish()
        return self.validator.is_due(hurried=self.group.any(near_the_end)) or self.state.progress >= 1

    def _stop_early(self, row: Row) -> None:
        """Like any run's last epoch, this one gets validated."""
        if row["AP"] is None:
            row |= self.validator.validate()
        self.state.progress = 1
        for callback in self.callbacks:
            callback.on_early_stop(self)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Tells the callbacks of the start and the end, and of a stop that leaves no step half done."""
        with self._signals:
            try:
                for callback in self.callbacks:
                    callback.on_train_start(self)
                yield
            except Diverged:  # not worth resuming
                raise
            except (Interrupted, FrcnnError, OSError) as error:
                for callback in self.callbacks:
                    callback.on_interrupt(self)
                if isinstance(error, Interrupted):
                    raise error.effect from error.effect.__cause__
                if isinstance(error, OSError):
                    raise FrcnnError(f"{error.filename or self.run.folder}: {first_line(error)}") from error
                raise
            finally:
                for callback in self.callbacks:
                    callback.on_train_end(self)
        if self._signals.number:  # it came after the last step and validation
            raise Interrupted.by_signal(self._signals.number).effect


@contextmanager
def _explaining_out_of_memory(run: PreparedRun) -> Iterator[None]:
    with memory.suppress_out_of_memory():
        yield
        return
    raise FrcnnError(f"{run.hardware.device} ran out of memory; lower imgsz, or take a smaller model")
