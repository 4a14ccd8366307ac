"""The bar, and a line for each validated epoch."""

from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from frcnn.training.callbacks.base import Callback
from frcnn.training.state import Row
from frcnn.utils.console import counted, log, progress

if TYPE_CHECKING:
    from frcnn.training.trainer import Trainer

_LAYOUT = "Training {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


class ProgressBar(Callback):
    _bar: tqdm[Any] | None = None

    def on_train_start(self, trainer: Trainer) -> None:
        self._bar = progress(total=1, initial=trainer.state.progress, bar_format=_LAYOUT, smoothing=0.02)

    def on_step_end(self, trainer: Trainer) -> None:
        assert self._bar is not None
        status = f"epoch {trainer.epochs:.1f}, {trainer.images_per_second:.1f} images/s"
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(trainer.state.progress - self._bar.n)

    def on_epoch_end(self, trainer: Trainer, row: Row) -> None:
        if row["AP"] is None:
            return
        loss = f"loss {row['loss']:.3f}"
        if row["skipped_steps"]:
            loss += f" ({counted(row['skipped_steps'], 'step')} skipped)"
        log.info(f"epoch {row['epoch']:<6g} {loss}  val AP {row['AP']:.3f}  AP50 {row['AP50']:.3f}")

    def on_early_stop(self, trainer: Trainer) -> None:
        log.info(f"A callback stopped the run after epoch {trainer.epochs:g}")

    def on_train_end(self, trainer: Trainer) -> None:
        if self._bar is not None:
            self._bar.close()
