"""Early stopping."""

from typing import TYPE_CHECKING

from frcnn.training.callbacks.base import Callback
from frcnn.training.state import Row
from frcnn.utils.console import log

if TYPE_CHECKING:
    from frcnn.training.trainer import Trainer


class Patience(Callback):
    """Reads only the history, so a resumed run stops where an unbroken one would."""

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs

    def on_epoch_end(self, trainer: Trainer, row: Row) -> None:
        if row["AP"] is None or trainer.state.progress >= 1:
            return
        validated = [own for _, own in trainer.state.history if own["AP"] is not None]
        best = max(validated, key=lambda own: own["AP"])
        if best["AP"] > 0 and row["epoch"] - best["epoch"] >= self.epochs:
            log.info(f"Stopping: AP has not risen since epoch {best['epoch']:g}")
            trainer.should_stop = True
