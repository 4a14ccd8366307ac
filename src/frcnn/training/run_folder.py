"""The files that a training run leaves."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from frcnn.data.dataset import Sample
from frcnn.data.formats.parsing import read_json, reading
from frcnn.data.images import load_fitted
from frcnn.drawing import draw_boxes, sheet
from frcnn.errors import FrcnnError
from frcnn.metrics.scores import ClassScores, Scores
from frcnn.outputs import replacing, write_json
from frcnn.team.members import torchrun_job

if TYPE_CHECKING:  # an exported model runs without torch
    from frcnn.data.loader import Batch

METRICS, EVENTS = "metrics.csv", "events.out.tfevents.frcnn"
MODEL, CONFIG, SPLIT, BATCH = "best.safetensors", "config.json", "split.json", "train-batch.jpg"
CHECKPOINT, RESULT = "checkpoint.safetensors", "result.json"
_SECONDS_FOR_A_LAST_SAVE = 60
_PICTURES_OF_A_BATCH, _PICTURE_SIDE, _MOST_CAPTIONS = 4, 512, 60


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
        scores = Scores(**saved["val"] | {"classes": [ClassScores(**own) for own in saved["val"]["classes"]]})
        return Run(folder, scores, saved["epochs"], saved["seconds"], folder / Path(saved["report"]).name)


def require_free(out: Path | None) -> None:
    if out and (out.expanduser() / CHECKPOINT).exists():
        raise FrcnnError(
            f"{out}: it holds an unfinished run; go on with --resume {out}, or choose another folder"
        )
    for name in (MODEL, CONFIG, METRICS, SPLIT, BATCH, RESULT):
        if out and (out.expanduser() / name).exists():
            raise FrcnnError(f"{out}: it already holds a run's {name}, which is kept; choose another folder")


@contextmanager
def locked(folder: Path) -> Iterator[Path]:
    """The system frees the lock when its process dies. A job's former leader may still be saving."""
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


def save_batch(folder: Path, batch: "Batch", classes: list[str]) -> None:
    """Draws a training batch as the model sees it."""
    tiles = []
    for pixels, boxes, labels, valid, _ in zip(
        batch.images[:_PICTURES_OF_A_BATCH], *batch.truth, strict=False
    ):
        image, (width, _) = load_fitted(pixels.numpy(), _PICTURE_SIDE)
        boxes, labels = boxes[valid].numpy() * (image.width / width), labels[valid].numpy()
        captions = [classes[label] if len(labels) <= _MOST_CAPTIONS else "" for label in labels]
        tiles.append(draw_boxes(image, boxes, labels, captions))
    sheet(tiles, columns=2).save(folder / BATCH, quality=85)


def _identity(sample: Sample) -> tuple[str, int]:
    """Stays the same when the dataset moves."""
    return os.path.basename(sample.image), os.path.getsize(sample.image)


def save_held_out(folder: Path, samples: list[Sample]) -> None:
    write_json(folder / SPLIT, {"val": [{"file": n, "bytes": b} for n, b in map(_identity, samples)]})


def find_held_out(folder: Path, samples: list[Sample]) -> list[Sample]:
    """Those of `samples` that the run in `folder` set aside for validation."""
    path = str(folder / SPLIT)
    if not os.path.isfile(path):
        return []
    with reading(path):
        held = {(entry["file"], entry["bytes"]) for entry in read_json(path)["val"]}
    found = [sample for sample in samples if _identity(sample) in held]
    return found if 2 * len(found) > len(held) else []  # a few shared images do not make it the same set
