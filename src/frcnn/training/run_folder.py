"""The files that a training run leaves."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from frcnn.datasets.formats.parsing import read_json, reading
from frcnn.datasets.sources import absolute_parts
from frcnn.errors import FrcnnError
from frcnn.metrics.scores import ClassScores, Scores
from frcnn.runtime.distributed import torchrun_job
from frcnn.utils.outputs import replacing, write_json

MODEL = "best.safetensors"
CHECKPOINT = "checkpoint.safetensors"
RESULT = "result.json"
CONFIG = "config.json"
METRICS = "metrics.csv"
EVENTS = "events.out.tfevents.frcnn"
BATCH = "train-batch.jpg"
SPLIT = "split.json"

_SECONDS_FOR_A_LAST_SAVE = 60


@dataclass(frozen=True)
class Run:
    """A finished training run."""

    folder: Path
    scores: Scores  # of the best model, on the validation split
    epochs: float
    seconds: float
    report: Path

    @property
    def model(self) -> Path:
        return self.folder / MODEL

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn train --json` prints."""
        summary = {"epochs": self.epochs, "seconds": self.seconds, "val": self.scores.to_dict()}
        return {"folder": str(self.folder), "model": str(self.model), "report": str(self.report), **summary}

    def __str__(self) -> str:
        return f"{self.scores}\nThe best model is {self.model}\nThe report is {self.report}"


def finish(run: Run) -> None:
    with replacing(run.folder / RESULT) as staged:
        write_json(staged, run.to_dict())
    (run.folder / CHECKPOINT).unlink(missing_ok=True)


def finished_run(folder: Path) -> Run | None:
    path = str(folder / RESULT)
    if not os.path.isfile(path):
        return None
    saved = read_json(path)
    with reading(path):
        by_class = [ClassScores(**own) for own in saved["val"]["classes"]]
        scores = Scores(**saved["val"] | {"classes": by_class})
        return Run(folder, scores, saved["epochs"], saved["seconds"], folder / Path(saved["report"]).name)


def ways_to(data: str, folder: Path) -> list[str]:
    """To each set of `data`. They are relative, since a run may be shared, or moved with its data."""
    try:
        return [os.path.relpath(part, folder.resolve()) for part in absolute_parts(data)]
    except ValueError:  # on another drive
        return []


def data_of(folder: Path) -> str:
    """The run's DATA. Without the ways to it, it is as the user typed it."""
    path = str(folder / CONFIG)
    config = read_json(path)
    with reading(path):
        parts = [os.path.normpath(folder.resolve() / way) for way in config.get("data_from_here", [])]
        return "+".join(parts) or str(config["data"])


def require_free(out: str | Path | None) -> None:
    if not out:
        return
    folder = Path(out).expanduser()
    if (folder / CHECKPOINT).exists():
        raise FrcnnError(
            f"{out}: it holds an unfinished run; go on with --resume {out}, or choose another folder"
        )
    for name in (MODEL, CONFIG, METRICS, SPLIT, BATCH, RESULT):
        if (folder / name).exists():
            raise FrcnnError(f"{out}: it already holds a run's {name}, which is kept; choose another folder")


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """The system frees the lock when its process dies. A job's former main process may still be saving."""
    try:
        lock = FileLock(folder / ".lock").acquire(_SECONDS_FOR_A_LAST_SAVE if torchrun_job() else 0)
    except Timeout:
        raise FrcnnError(f"{folder}: another run is writing to this folder") from None
    with lock:
        yield folder


def release(folder: Path) -> None:
    """A run that ended with nothing to keep must not block the next try."""
    if not (folder / MODEL).exists() and not (folder / METRICS).exists():
        for name in (CONFIG, SPLIT, BATCH, CHECKPOINT):
            (folder / name).unlink(missing_ok=True)
