"""The hooks that the Trainer calls."""

from typing import TYPE_CHECKING

from frcnn.training.loader import Batch
from frcnn.training.state import Row

if TYPE_CHECKING:
    from frcnn.training.trainer import Trainer


class Callback:
    def on_train_start(self, trainer: Trainer) -> None:
        """Also when a run is resumed."""

    def on_step_start(self, trainer: Trainer, batch: Batch) -> None:
        """`batch` is still in host memory."""

    def on_step_end(self, trainer: Trainer) -> None:
        """The device may still be working on the step."""

    def on_epoch_end(self, trainer: Trainer, row: Row) -> None:
        """After any validation. Setting `trainer.should_stop` ends the run."""

    def on_early_stop(self, trainer: Trainer) -> None:
        """The last row of the history may have gained its validation."""

    def on_interrupt(self, trainer: Trainer) -> None:
        """After a signal or an error that left no step half done."""

    def on_train_end(self, trainer: Trainer) -> None:
        """However the run ended."""
