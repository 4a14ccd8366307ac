"""The processes that share one piece of work, and what they exchange. A single process needs no torch."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from frcnn.errors import FrcnnError, first_line

if TYPE_CHECKING:
    from torch import Tensor


class ProcessLost(FrcnnError):
    pass


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must call the same methods in the same order."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process prints and writes."""
        return self.rank == 0

    def all_gather[Item](self, own: Item) -> list[Item]:
        """Each process's object, by rank."""
        everyone = [own] * self.world_size
        if self.world_size > 1:
            with communicating() as distributed:
                distributed.all_gather_object(everyone, own)
        return everyone

    def broadcast(self, own: Any = None) -> Any:
        """The main process's object."""
        return self.all_gather(own)[0]

    def all_reduce_max(self, *values: float) -> list[float]:
        """Each value's largest among the processes. It does not wait for a GPU."""
        if self.world_size == 1:
            return list(values)
        import torch

        shared = torch.tensor(values, dtype=torch.float64)
        with communicating() as distributed:
            distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return shared.tolist()

    def all_reduce_sum(self, values: Tensor) -> None:
        """In place."""
        if self.world_size > 1:
            with communicating() as distributed:
                distributed.all_reduce(values)

    def any(self, flag: bool) -> bool:
        """Whether the flag is set in any process."""
        return bool(self.all_reduce_max(flag)[0])

    def map[Item, Result](
        self,
        work: Callable[[list[Item]], Iterable[Result]],
        items: Sequence[Item],
        block: int,
        should_stop: Callable[[], bool] | None = None,
    ) -> Iterator[Result]:
        """Every item's result, in order. The processes take blocks in turn, until one of them should stop."""
        if self.world_size == 1:
            block = 1
        own_items = [
            item for place, item in enumerate(items) if place // block % self.world_size == self.rank
        ]
        own_results = iter(work(own_items))
        for _ in range(0, len(items), block * self.world_size):
            results = list(islice(own_results, block))
            stopping = should_stop is not None and should_stop()
            parts = self.all_gather((results, stopping))
            for results, _ in parts:
                yield from results
            if any(stopping for _, stopping in parts):
                return


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def communicating() -> Iterator[Any]:
    """Gives `torch.distributed`, and turns its errors into one line."""
    from torch import distributed

    try:
        yield distributed
    except RuntimeError as error:
        cause = re.sub(r"^\[.*?\] ", "", first_line(error))  # without gloo's source line
        raise ProcessLost(f"another process stopped or cannot be reached: {cause}") from None


def torchrun_job() -> str | None:
    """The job's name, if torchrun started this process."""
    return os.environ.get("TORCHELASTIC_RUN_ID")


def is_main_process() -> bool:
    """For code outside a group, which only torchrun runs more than once."""
    return not torchrun_job() or os.environ["RANK"] == "0"


def local_rank() -> int:
    """This process's number among those of its job on this machine."""
    return int(os.environ.get("LOCAL_RANK", 0))


def local_world_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def device_names(devices: object) -> list[str]:
    """`0,1` and `[0, 1]` name two."""
    if devices is None:
        return []
    names = map(str, devices) if isinstance(devices, list | tuple) else str(devices).split(",")
    return [name.strip().lower() for name in names]
