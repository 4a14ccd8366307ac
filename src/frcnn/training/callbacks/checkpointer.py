"""Decides when a checkpoint is written."""

import shlex
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from frcnn.errors import FrcnnError
from frcnn.training.callbacks.base import Callback
from frcnn.training.checkpoint import CheckpointWriter
from frcnn.training.preparation import PreparedRun
from frcnn.training.state import Row
from frcnn.utils.console import log

if TYPE_CHECKING:
    from frcnn.training.trainer import Trainer

SECONDS_BETWEEN_CHECKPOINTS = 120


class Checkpointer(Callback):
    """On a disk slower than an epoch, training skips a checkpoint and does not wait."""

    def __init__(self, run: PreparedRun) -> None:
        self._writer = CheckpointWriter(run.folder, run.setup, run.fingerprint)
        self._saved_at = monotonic()

    def on_step_end(self, trainer: Trainer) -> None:
        if not self._writer.is_busy() and monotonic() > self._saved_at + SECONDS_BETWEEN_CHECKPOINTS:
            self._save(trainer)

    def on_epoch_end(self, trainer: Trainer, row: Row) -> None:
        if not trainer.state.finished and not self._writer.is_busy():
            self._save(trainer)

    def on_interrupt(self, trainer: Trainer) -> None:
        if not trainer.state.step:
            return
        how_to_resume = f"To go on: frcnn train --resume {shlex.quote(str(trainer.run.folder))}"
        try:
            self._save(trainer)
            self._writer.wait()
        except FrcnnError as error:
            log.warning(f"{error}. The last checkpoint is whole. {how_to_resume}")
        else:
            log.warning(f"The run is saved at epoch {trainer.epochs:g}. {how_to_resume}")

    def on_train_end(self, trainer: Trainer) -> None:
        with suppress(FrcnnError):
            self._writer.wait()

    def _save(self, trainer: Trainer) -> None:
        trainer.loss_meter.read()
        trainer.state.seconds = trainer.seconds
        self._saved_at = monotonic()
        self._writer.start(trainer.state, trainer.step.state_dict())
