"""What watches a run without being part of its loop. `base.py` lists the hooks."""

from collections.abc import Sequence

from frcnn.training.callbacks.auto_compile import AutoCompile
from frcnn.training.callbacks.base import Callback
from frcnn.training.callbacks.checkpointer import Checkpointer
from frcnn.training.callbacks.history import BatchPreview, CsvHistory, TensorBoard
from frcnn.training.callbacks.patience import Patience
from frcnn.training.callbacks.progress_bar import ProgressBar
from frcnn.training.callbacks.user import UserCallback
from frcnn.training.preparation import PreparedRun
from frcnn.training.state import EpochCallback

__all__ = ["AutoCompile", "Callback", "default_callbacks"]


def default_callbacks(run: PreparedRun, on_epoch_end: Sequence[EpochCallback]) -> list[Callback]:
    """The main process's. The user's come last, and so find the run's files up to date."""
    patience = run.setup.config.options["patience"]
    return [
        AutoCompile(),
        BatchPreview(),
        CsvHistory(),
        TensorBoard(),
        ProgressBar(),
        Checkpointer(run),
        *([Patience(patience)] if patience else []),
        *map(UserCallback, on_epoch_end),
    ]
