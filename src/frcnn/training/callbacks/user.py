"""A function from `train(callbacks=[...])`."""

from typing import TYPE_CHECKING

import numpy as np

from frcnn.training.callbacks.base import Callback
from frcnn.training.interrupts import Interrupted
from frcnn.training.state import EpochCallback, Row

if TYPE_CHECKING:
    from frcnn.training.trainer import Trainer


class UserCallback(Callback):
    def __init__(self, function: EpochCallback) -> None:
        self.function = function

    def on_epoch_end(self, trainer: Trainer, row: Row) -> None:
        try:
            answer = self.function(dict(row))
        except (Exception, SystemExit) as error:
            raise Interrupted(error) from None
        # Only True stops the run, since a logging call may return any object.
        if isinstance(answer, bool | np.bool_) and answer:
            trainer.should_stop = True
