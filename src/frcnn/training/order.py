"""What a user asked of a run. A resumed run must be asked for the same."""

import os
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from frcnn.config import TrainSettings
from frcnn.errors import FrcnnError
from frcnn.team.members import torchrun_job

_MAY_CHANGE = ("out", "val", "compile")  # the data may move, and compiling changes only the speed


@dataclass(frozen=True)
class Order:
    data: str  # as the user named it
    model: str
    weights: str | None
    device: str | None
    precision: str | None
    settings: TrainSettings
    command: str

    def folder_under_torchrun(self) -> Path | None:
        """One that the job finds again when it is restarted."""
        if (job := torchrun_job()) is None:
            return None
        name = zlib.crc32(ascii((job, self.command)).encode())
        return (self.settings.out or Path("runs", f"train-{name:08x}")).expanduser()

    def resumed(self, saved: "Order", folder: Path, given: set[str] | None) -> "Order":
        """`saved`, with this order's data and device. `given` names the settings to compare; None, all."""
        others = saved._choices()
        for name, value in self._choices().items():
            if (given is None or name in given) and value != others[name]:
                raise FrcnnError(
                    f"{folder}: its run has {name}={others[name]}, and cannot go on with {name}={value}; "
                    "give the same settings, or start a new run in another folder"
                )
        if self.settings.out and os.path.realpath(self.settings.out.expanduser()) != os.path.realpath(folder):
            raise FrcnnError(f"{folder}: a resumed run stays in its folder, so leave out `out`")
        changed = {k: v for k in _MAY_CHANGE if (v := getattr(self.settings, k)) is not None}
        return replace(
            saved,
            data=self.data or saved.data,
            device=self.device if torchrun_job() else self.device or saved.device,
            precision=self.precision or saved.precision,
            settings=replace(saved.settings, **changed),
        )

    def _choices(self) -> dict[str, Any]:
        fixed = {name: value for name, value in asdict(self.settings).items() if name not in _MAY_CHANGE}
        return {"model": self.model, "weights": self.weights, **fixed}
