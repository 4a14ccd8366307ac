"""Times the first steps, says how long the run will take, and compiles the step if that pays."""

from time import monotonic
from typing import TYPE_CHECKING

from tqdm import tqdm

from frcnn.ops.triton_check import triton_works
from frcnn.training.callbacks.base import Callback
from frcnn.utils.console import log

if TYPE_CHECKING:
    from frcnn.training.trainer import Trainer

# Compiling takes a minute or two and should save a fifth of the rest, so a shorter run is better off without.
_SECONDS_THAT_REPAY_COMPILING = 480
# The speed is taken between these steps: the earlier ones also pay for warming up.
_FIRST_TIMED = 5
_LAST_TIMED = 15
_VALIDATION_SHARE = 0.1


class AutoCompile(Callback):
    """Every process needs this callback: they decide together."""

    def __init__(self) -> None:
        self._timing_since = monotonic()

    def on_train_start(self, trainer: Trainer) -> None:
        if trainer.run.setup.config.options["compile"]:
            trainer.compile()

    def on_step_end(self, trainer: Trainer) -> None:
        steps = trainer.state.step - trainer.first_step
        if steps not in (_FIRST_TIMED, _LAST_TIMED):
            return
        trainer.loss_meter.read()  # waits for the device, which may be many steps behind
        if steps == _FIRST_TIMED:
            self._timing_since = monotonic()
            return
        step_seconds = (monotonic() - self._timing_since) / (_LAST_TIMED - _FIRST_TIMED)
        (left,) = trainer.group.all_reduce_max(trainer.schedule.seconds_left(step_seconds))
        undecided = trainer.run.setup.config.options["compile"] is None
        if undecided and left > _SECONDS_THAT_REPAY_COMPILING and triton_works(trainer.run.hardware.device):
            trainer.compile()
        if trainer.schedule.deadline is None:
            log.info(f"About {tqdm.format_interval(left * (1 + _VALIDATION_SHARE))} of training to go")
