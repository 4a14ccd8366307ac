"""How far a run has got. With the tensors, this is all that changes from one checkpoint to the next."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from frcnn.utils.stored import stored_as

Row = dict[str, Any]  # of `metrics.csv`: numbers, and None for an empty cell
EpochCallback = Callable[[Row], object]  # the user's; returning True stops the run


@dataclass
class Epoch:
    """The epoch in progress."""

    steps: int = 0
    skipped: int = 0
    seconds: float = 0
    loss_sums: list[float] = field(default_factory=list)  # in the order of the model's `loss_names`


@dataclass
class Validations:
    images: int | None = None  # how many there was time for
    seconds: float | None = None  # of the last one
    trained: int | None = None  # images trained on before it


@dataclass
class TrainState:
    step: int = 0
    progress: float = field(default=0, metadata=stored_as("share"))  # of the schedule, from 0 to 1
    seconds: float = 0  # as of the last checkpoint
    epoch: Epoch = field(default_factory=Epoch)
    validations: Validations = field(default_factory=Validations)
    failed: list[int] = field(default_factory=list)  # the latest steps that were skipped
    first_loss: float | None = None  # what a diverging loss is measured against
    history: list[tuple[int, Row]] = field(default_factory=list)  # each row, after its step

    @property
    def finished(self) -> bool:
        """Whether the schedule is through, and its last epoch has been ended."""
        return self.progress >= 1 and not self.epoch.steps
