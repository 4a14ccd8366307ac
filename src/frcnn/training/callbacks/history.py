"""What a run writes down as it goes: `metrics.csv`, TensorBoard's events, and its first batch."""

import csv
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from frcnn.images.decoding import load_fitted
from frcnn.images.drawing import draw_boxes, sheet
from frcnn.training import run_folder
from frcnn.training.callbacks.base import Callback
from frcnn.training.loader import Batch
from frcnn.training.state import Row
from frcnn.utils.own_output import mark_file

if TYPE_CHECKING:
    from frcnn.training.trainer import Trainer

# A column that is not here is one of the model's losses.
_TAGS = {
    "epoch": None,
    "seconds": None,
    "images_per_second": "run/images_per_second",
    "lr": "run/lr",
    "skipped_steps": "run/skipped_steps",
    "loss": "loss/total",
    "val_loss": "loss/validation",
    "AP": "val/AP",
    "AP50": "val/AP50",
    "AP75": "val/AP75",
}
_PREVIEW_IMAGES = 4
_PREVIEW_SIDE = 512
_MOST_CAPTIONS = 60


class _HistoryFile(Callback, ABC):
    name: str

    @abstractmethod
    def append(self, path: Path, step: int, row: Row) -> None: ...

    def on_train_start(self, trainer: Trainer) -> None:
        self._rewrite(trainer)  # the file may be ahead of the checkpoint

    def on_epoch_end(self, trainer: Trainer, row: Row) -> None:
        self.append(trainer.run.folder / self.name, trainer.state.step, row)

    def on_early_stop(self, trainer: Trainer) -> None:
        self._rewrite(trainer)

    def _rewrite(self, trainer: Trainer) -> None:
        path = trainer.run.folder / self.name
        path.unlink(missing_ok=True)
        for step, row in trainer.state.history:
            self.append(path, step, row)


class CsvHistory(_HistoryFile):
    name = run_folder.METRICS

    def append(self, path: Path, step: int, row: Row) -> None:
        with path.open("a", newline="") as file:
            writer = csv.writer(file)
            if not file.tell():
                writer.writerow(row)
            writer.writerow("" if value is None else f"{value:.6g}" for value in row.values())


class TensorBoard(_HistoryFile):
    name = run_folder.EVENTS

    def append(self, path: Path, step: int, row: Row) -> None:
        # TensorBoard's higher-level writers import TensorFlow where it is installed, which takes seconds.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        values = []
        for column, value in row.items():
            tag = _TAGS.get(column, f"loss/{column}")
            if tag and value is not None:
                values.append({"tag": tag, "simple_value": value})
        event = Event(wall_time=time.time(), step=step, summary={"value": values})
        with path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())


class BatchPreview(Callback):
    """Draws the first batch as the model sees it."""

    def on_step_start(self, trainer: Trainer, batch: Batch) -> None:
        if trainer.state.step:
            return
        classes = trainer.run.setup.spec.classes
        tiles = []
        for place, pixels in enumerate(batch.images[:_PREVIEW_IMAGES]):
            image, (width, _) = load_fitted(pixels.numpy(), _PREVIEW_SIDE)
            valid = batch.targets.valid[place]
            boxes = batch.targets.boxes[place, valid].numpy() * (image.width / width)
            labels = batch.targets.labels[place, valid].numpy()
            captions = [classes[label] if len(labels) <= _MOST_CAPTIONS else "" for label in labels]
            tiles.append(draw_boxes(image, boxes, labels, captions))
        path = trainer.run.folder / run_folder.BATCH
        sheet(tiles, columns=2).save(path, quality=85)
        mark_file(path)
