"""The checkpoint: all that a run needs to go on, in one safetensors file."""

import json
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from frcnn.config import TrainSettings
from frcnn.errors import FrcnnError, first_line
from frcnn.model.losses import LOSSES
from frcnn.model.objective import Objective
from frcnn.model.spec import ModelSpec
from frcnn.outputs import replacing
from frcnn.training.inventory import Inventory
from frcnn.training.order import Order
from frcnn.training.plan import Plan
from frcnn.training.run_folder import CHECKPOINT, MODEL
from frcnn.weights.header import CHECKPOINT_FORMAT, require_known_version
from frcnn.weights.model_file import Tensors, all_tensors, host_copies, opened_tensors
from frcnn.weights.presets import Recipe

CHECKPOINT_VERSION = 1


@dataclass(frozen=True)
class Setup:
    """What is decided when a run starts."""

    order: Order  # with absolute paths to the data
    spec: ModelSpec
    plan: Plan
    crop_side: int | None
    crops: int | None  # how many there was time to cut


@dataclass
class Epoch:
    """Its steps so far."""

    steps: int = 0
    skipped: int = 0
    seconds: float = 0
    loss_sums: list[float] = field(default_factory=lambda: [0.0] * len(LOSSES))


@dataclass
class Validations:
    images: int | None = None  # how many there was time for
    seconds: float | None = None  # of the last one
    trained: int | None = None  # images trained on before it


@dataclass
class Progress:
    step: int = 0
    share: float = 0  # of the schedule
    seconds: float = 0
    epoch: Epoch = field(default_factory=Epoch)
    validations: Validations = field(default_factory=Validations)
    failed: list[int] = field(default_factory=list)  # the latest steps that were skipped
    history: list[tuple[int, dict[str, Any]]] = field(default_factory=list)  # each row, after its step


class Checkpoint(NamedTuple):
    setup: Setup
    inventory: Inventory
    progress: Progress
    tensors: Tensors


def read_setup(folder: Path) -> Setup:
    with _opened(folder) as file:
        return _setup(file)


def read_checkpoint(folder: Path) -> Checkpoint:
    with _opened(folder) as file:
        tensors, saved = all_tensors(file), json.loads(file.metadata()["progress"])
        parts = {"epoch": Epoch(**saved["epoch"]), "validations": Validations(**saved["validations"])}
        inventory = Inventory(*json.loads(tensors.pop("inventory").numpy().tobytes()))
        return Checkpoint(_setup(file), inventory, Progress(**saved | parts), tensors)


@contextmanager
def _opened(folder: Path) -> Iterator[Any]:
    path = folder / CHECKPOINT
    if not path.is_file():
        other = f"; to train its model further, use --model {folder}" if (folder / MODEL).exists() else ""
        raise FrcnnError(f"{folder}: there is no {CHECKPOINT} here to resume from{other}")
    with opened_tensors(path, "checkpoint") as file:
        require_known_version(path, file.metadata() or {}, CHECKPOINT_FORMAT, CHECKPOINT_VERSION)
        try:
            yield file
        except (KeyError, TypeError, ValueError) as error:
            raise FrcnnError(f"{path}: its description is damaged: {first_line(error)}") from None


def _setup(file: Any) -> Setup:
    saved = json.loads(file.metadata()["setup"])
    order, plan, recipe = saved["order"], saved["plan"], saved["plan"]["recipe"]
    order["settings"] = TrainSettings.from_keywords(order["settings"])
    recipe["objective"] = Objective(**recipe["objective"])
    plan |= {"recipe": Recipe(**recipe), "canvas": tuple(plan["canvas"])}
    return Setup(
        **saved | {"order": Order(**order), "spec": ModelSpec(**saved["spec"]), "plan": Plan(**plan)}
    )


class CheckpointWriter:
    """Writes on a thread, so that training waits only for a copy of the tensors."""

    def __init__(self, folder: Path, setup: Setup, inventory: Inventory) -> None:
        self._path, self._thread = folder / CHECKPOINT, ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._metadata = {"format": CHECKPOINT_FORMAT, "format_version": str(CHECKPOINT_VERSION)}
        self._metadata["setup"] = json.dumps(asdict(setup), default=str)
        # A tensor, because the metadata's size is limited.
        self._inventory = torch.frombuffer(bytearray(json.dumps(inventory).encode()), dtype=torch.uint8)

    def start(self, progress: Progress, tensors: Tensors) -> None:
        self.wait()
        copies = host_copies(tensors) | {"inventory": self._inventory}
        metadata = self._metadata | {"progress": json.dumps(asdict(progress))}
        self._writing = self._thread.submit(self._write, copies, metadata)

    def is_busy(self) -> bool:
        """Raises if the last write failed."""
        if self._writing and self._writing.done():
            self.wait()
        return self._writing is not None

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _write(self, tensors: Tensors, metadata: dict[str, str]) -> None:
        try:
            with replacing(self._path) as staged:
                save_file(tensors, staged, metadata)
        except (OSError, SafetensorError) as error:
            raise FrcnnError(f"{self._path}: cannot save it: {first_line(error)}") from None
