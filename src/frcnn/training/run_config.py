"""What a user asked of a run. A resumed run must be asked for the same."""

import os
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

from frcnn.config import TrainOptions, seconds
from frcnn.datasets.sources import absolute
from frcnn.errors import FrcnnError
from frcnn.runtime.distributed import torchrun_job
from frcnn.training.user_transform import UserFunction
from frcnn.utils.stored import NOT_STORED, stored_as

_MAY_CHANGE = ("out", "val", "compile")  # the data may move, and compiling changes only the speed


@dataclass(frozen=True)
class RunConfig:
    data: str
    model: str
    weights: str | None
    device: str | None
    precision: str | None
    options: TrainOptions = field(metadata=stored_as("settings"))
    command: str
    has_transform: bool = False
    transform: UserFunction | None = field(default=None, metadata=NOT_STORED)

    @property
    def budget(self) -> float | None:
        """The seconds that the whole run may take."""
        time = self.options["time"]
        return seconds(time) if time else None

    def with_options(self, **changes: Unpack[TrainOptions]) -> RunConfig:
        return replace(self, options=self.options | changes)

    def for_storing(self) -> RunConfig:
        """As a checkpoint has it: the same data from any working folder, and no function."""
        val = self.options["val"]
        stored = replace(self, data=absolute(self.data), transform=None)
        return stored.with_options(val=val and absolute(str(val)))

    def folder_under_torchrun(self) -> Path | None:
        """One that the job finds again when it is restarted."""
        job = torchrun_job()
        if job is None:
            return None
        name = zlib.crc32(ascii((job, self.command)).encode())
        return Path(self.options["out"] or f"runs/train-{name:08x}").expanduser()

    def resumed(self, saved: RunConfig, folder: Path, given: set[str] | None) -> RunConfig:
        """`saved`, with this config's data and device. `given` names the options to compare; None, all."""
        earlier = saved._choices()
        for name, value in self._choices().items():
            if (given is None or name in given) and value != earlier[name]:
                raise FrcnnError(
                    f"{folder}: its run has {name}={earlier[name]}, and cannot go on with {name}={value}; "
                    "give the same options, or start a new run in another folder"
                )
        if self.has_transform != saved.has_transform:
            had = "a transform; give it again, in Python" if saved.has_transform else "no transform"
            raise FrcnnError(f"{folder}: its run has {had}")
        out = self.options["out"]
        if out and os.path.realpath(os.path.expanduser(out)) != os.path.realpath(folder):
            raise FrcnnError(f"{folder}: a resumed run stays in its folder, so leave out `out`")
        changes: Any = {
            name: value for name, value in self.options.items() if name in _MAY_CHANGE and value is not None
        }
        return replace(
            saved.with_options(**changes),
            data=self.data or saved.data,
            transform=self.transform,
            device=self.device if torchrun_job() else self.device or saved.device,
            precision=self.precision or saved.precision,
        )

    def _choices(self) -> dict[str, Any]:
        fixed = {name: value for name, value in self.options.items() if name not in _MAY_CHANGE}
        return {"model": self.model, "weights": self.weights, **fixed}
