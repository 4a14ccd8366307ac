"""A process's place among the others, and what they tell each other. Alone, it needs no torch."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from frcnn.errors import FrcnnError, first_line

if TYPE_CHECKING:
    from torch import Tensor

Item = TypeVar("Item")
Result = TypeVar("Result")


class MemberLost(FrcnnError):
    pass


@dataclass(frozen=True)
class Team:
    """Every member must call the same methods in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """The leader alone prints and writes."""
        return self.rank == 0

    def gathered(self, own: Item) -> list[Item]:
        """Each member's, by rank."""
        everyone = [own] * self.size
        if self.size > 1:
            with talking() as distributed:
                distributed.all_gather_object(everyone, own)
        return everyone

    def from_leader(self, own: Any = None) -> Any:
        return self.gathered(own)[0]

    def most(self, *values: float) -> list[float]:
        """Each value's largest among the members. It does not wait for a GPU."""
        if self.size == 1:
            return list(values)
        import torch

        shared = torch.tensor(values, dtype=torch.float64)
        with talking() as distributed:
            distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return shared.tolist()

    def add_up(self, values: "Tensor") -> None:
        """In place."""
        if self.size > 1:
            with talking() as distributed:
                distributed.all_reduce(values)

    def mapped(
        self,
        work: Callable[[list[Item]], Iterable[Result]],
        items: Sequence[Item],
        block: int,
        enough: Callable[[], bool] = bool,
    ) -> Iterator[Result]:
        """Every item's result, in order. Members take blocks in turn, until one of them has had `enough`."""
        block = block if self.size > 1 else 1
        own = iter(
            work([item for place, item in enumerate(items) if place // block % self.size == self.rank])
        )
        for _ in range(0, len(items), block * self.size):
            parts = self.gathered((list(islice(own, block)), enough()))
            yield from (result for results, _ in parts for result in results)
            if any(done for _, done in parts):
                return


ALONE = Team()
current_team = ContextVar("current_team", default=ALONE)


@contextmanager
def talking() -> Iterator[Any]:
    from torch import distributed

    try:
        yield distributed
    except RuntimeError as error:
        cause = re.sub(r"^\[.*?\] ", "", first_line(error))  # without gloo's source line
        raise MemberLost(f"another process stopped or cannot be reached: {cause}") from None


def torchrun_job() -> str | None:
    """The job's name, if torchrun started this process."""
    return os.environ.get("TORCHELASTIC_RUN_ID")


def prints() -> bool:
    """Whether this is the process whose results the user sees."""
    return current_team.get().leads and (not torchrun_job() or os.environ["RANK"] == "0")


def place_on_machine() -> tuple[int, int]:
    """This process's number among those of its job on this machine, and their count."""
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def device_names(devices: object) -> list[str]:
    """`0,1` and `[0, 1]` name two."""
    names = map(str, devices) if isinstance(devices, list | tuple) else str(devices).split(",")
    return [] if devices is None else [name.strip().lower() for name in names]
