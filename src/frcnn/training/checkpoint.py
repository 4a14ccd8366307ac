"""The checkpoint: all that a run needs to go on, in one safetensors file."""

import json
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from frcnn.config import TrainOptions, checked
from frcnn.errors import FrcnnError, first_line
from frcnn.model.spec import ModelSpec
from frcnn.training.crop_plan import Cropping
from frcnn.training.fingerprint import DatasetFingerprint
from frcnn.training.plan import Plan
from frcnn.training.run_config import RunConfig
from frcnn.training.run_folder import CHECKPOINT, MODEL
from frcnn.training.state import TrainState
from frcnn.utils.outputs import replacing
from frcnn.utils.stored import from_stored, stored_as, to_stored
from frcnn.weights.header import CHECKPOINT_FORMAT, require_known_version
from frcnn.weights.model_file import Tensors, all_tensors, host_copies, opened_tensors

CHECKPOINT_VERSION = 2
_FINGERPRINT = "inventory"  # a tensor, because the metadata's size is limited


@dataclass(frozen=True)
class Setup:
    """What is decided when a run starts."""

    config: RunConfig = field(metadata=stored_as("order"))  # with absolute paths to the data
    spec: ModelSpec
    plan: Plan
    crop_side: int | None
    crops: int | None  # how many there was time to cut
    merges_copies: bool = True  # of one image in joined sets

    @property
    def cropping(self) -> Cropping | None:
        tiling = self.spec.tiling()
        return Cropping(tiling, self.crop_side) if tiling and self.crop_side else None


class Checkpoint(NamedTuple):
    fingerprint: DatasetFingerprint
    state: TrainState
    tensors: Tensors


def read_setup(folder: Path) -> Setup:
    with _opened(folder) as file:
        saved = json.loads(file.metadata()["setup"])
        if file.metadata()["format_version"] == "1":  # its data must be read as it was then
            saved["order"]["settings"]["unlabelled"] = "background"
            saved["merges_copies"] = False
        saved["order"]["settings"] = checked(TrainOptions, saved["order"]["settings"])
        return from_stored(Setup, saved)


def read_checkpoint(folder: Path) -> Checkpoint:
    with _opened(folder) as file:
        tensors = all_tensors(file)
        fingerprint = DatasetFingerprint(*json.loads(tensors.pop(_FINGERPRINT).numpy().tobytes()))
        state = from_stored(TrainState, json.loads(file.metadata()["progress"]))
        return Checkpoint(fingerprint, state, tensors)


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
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise FrcnnError(f"{path}: its description is damaged: {first_line(error)}") from None


class CheckpointWriter:
    """Writes on a thread, so that training waits only for a copy of the tensors."""

    def __init__(self, folder: Path, setup: Setup, fingerprint: DatasetFingerprint) -> None:
        self._path = folder / CHECKPOINT
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._metadata = {
            "format": CHECKPOINT_FORMAT,
            "format_version": str(CHECKPOINT_VERSION),
            "setup": json.dumps(to_stored(setup), default=str),
        }
        self._fingerprint = torch.frombuffer(bytearray(json.dumps(fingerprint).encode()), dtype=torch.uint8)

    def start(self, state: TrainState, tensors: Tensors) -> None:
        self.wait()
        copies = host_copies(tensors) | {_FINGERPRINT: self._fingerprint}
        metadata = self._metadata | {"progress": json.dumps(to_stored(state))}
        self._writing = self._thread.submit(self._write, copies, metadata)

    def is_busy(self) -> bool:
        """Raises if the last write failed."""
        if self._writing and self._writing.done():
            self.wait()
        return self._writing is not None

    def wait(self) -> None:
        writing = self._writing
        self._writing = None
        if writing:
            writing.result()

    def _write(self, tensors: Tensors, metadata: dict[str, str]) -> None:
        try:
            with replacing(self._path) as staged:
                save_file(tensors, staged, metadata)
        except (OSError, SafetensorError) as error:
            raise FrcnnError(f"{self._path}: cannot save it: {first_line(error)}") from None
