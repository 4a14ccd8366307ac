"""A run's figures, epoch by epoch: a CSV file, and events that TensorBoard shows as they come."""

import csv
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from frcnn.model.losses import LOSSES
from frcnn.training.run_folder import EVENTS, METRICS

_TAGS = {"loss": "loss/total", "val_loss": "loss/validation", "lr": "run/lr"}
_TAGS |= {name: f"loss/{name}" for name in LOSSES}
_TAGS |= {name: f"val/{name}" for name in ("AP", "AP50", "AP75")}
_TAGS |= {name: f"run/{name}" for name in ("images_per_second", "skipped_steps")}

Columns = dict[str, NDArray[np.float64]]


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def rewrite(self, rows: list[tuple[int, dict[str, float | None]]]) -> None:
        for name in (METRICS, EVENTS):
            (self.folder / name).unlink(missing_ok=True)
        for step, row in rows:
            self.append(step, row)

    def append(self, step: int, row: dict[str, float | None]) -> None:
        # TensorBoard's higher-level writers import TensorFlow where it is installed, which takes seconds.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with (self.folder / METRICS).open("a", newline="") as file:
            writer = csv.writer(file)
            if not file.tell():
                writer.writerow(row)
            writer.writerow("" if value is None else f"{value:.6g}" for value in row.values())
        values = [
            {"tag": tag, "simple_value": row[name]} for name, tag in _TAGS.items() if row[name] is not None
        ]
        event = Event(wall_time=time.time(), step=step, summary={"value": values})
        with (self.folder / EVENTS).open("ab") as events:
            RecordWriter(events).write(event.SerializeToString())

    def columns(self) -> Columns:
        """NaN where a cell is empty."""
        with (self.folder / METRICS).open(newline="", encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if (row["epoch"] or "").strip()]
        if not rows:
            raise ValueError("it has no epochs")
        names = ["AP", *(name for name in _TAGS if name in rows[0]), "epoch"]
        return {name: np.array([float(row[name] or "nan") for row in rows]) for name in names}
