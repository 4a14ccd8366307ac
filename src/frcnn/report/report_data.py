"""What a report is about."""

import csv
import os
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from frcnn.datasets.dataset import Dataset
from frcnn.datasets.formats.parsing import read_json, reading
from frcnn.errors import FrcnnError
from frcnn.metrics.diagnosis import Diagnosis, diagnose
from frcnn.metrics.evaluation import Evaluation
from frcnn.metrics.scores import Scores
from frcnn.model.spec import ModelSpec
from frcnn.report import paths
from frcnn.training import run_folder
from frcnn.utils.arrays import Doubles
from frcnn.utils.console import log

Columns = dict[str, Doubles]
LOSS_TITLES = {
    "rpn_class": "RPN class",
    "rpn_box": "RPN box",
    "head_class": "head class",
    "head_box": "head box",
}
_WORKING_AP50 = 0.15
_OPTIONAL_COLUMNS = ("seconds", "AP50", "AP75", "lr", "loss", "val_loss", *LOSS_TITLES)


class RunRecord(NamedTuple):
    config: dict[str, Any]
    history: Columns
    batch: bytes | None  # a JPEG


def find_run(model: Path | None) -> RunRecord | None:
    """The run that wrote this model, if the file is still in its folder."""
    if not model or model.name != run_folder.MODEL:
        return None
    config, metrics, batch = (
        model.with_name(name) for name in (run_folder.CONFIG, run_folder.METRICS, run_folder.BATCH)
    )
    if not (config.is_file() and metrics.is_file()):
        return None
    try:
        with reading(str(metrics)):
            history = _read_history(metrics)
        return RunRecord(read_json(str(config)), history, batch.read_bytes() if batch.is_file() else None)
    except FrcnnError as error:  # a spreadsheet may have saved the file in its own way
        log.warning(f"The report leaves the run out, as a file is not as training wrote it: {error}")
        return None


def _read_history(path: Path) -> Columns:
    """The columns of `metrics.csv` that the report draws, with NaN for an empty cell."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if (row["epoch"] or "").strip()]
    if not rows:
        raise ValueError("it has no epochs")
    names = ["epoch", "AP", *(name for name in _OPTIONAL_COLUMNS if name in rows[0])]
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in names}


@dataclass(frozen=True)
class ReportData:
    evaluation: Evaluation
    scores: Scores
    dataset: Dataset
    spec: ModelSpec
    origin: dict[str, Any]  # the command, the device, the precision and the versions
    run: RunRecord | None
    model: Path | None = None

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """At the thresholds that `predict` uses."""
        return diagnose(self.evaluation, self.spec.thresholds_of(self.evaluation.classes))

    @cached_property
    def files(self) -> list[str]:
        return [paths.within_dataset(sample.image, self.dataset) for sample in self.evaluation.samples]

    @property
    def is_failing(self) -> bool:
        return self.scores.AP50 < _WORKING_AP50

    @property
    def epochs(self) -> float | None:
        return float(self.run.history["epoch"][-1]) if self.run else None

    @property
    def seconds(self) -> float:
        """Of its run, or 0."""
        return float(np.nan_to_num(self.run.history.get("seconds", [0])[-1])) if self.run else 0

    @property
    def classes_option(self) -> str:
        """`--classes`, as its run had it."""
        return ",".join(self.run.config.get("settings", {}).get("classes") or []) if self.run else ""

    @property
    def model_name(self) -> str:
        """For a command."""
        if self.model is None:
            return "MODEL"
        return paths.shown(self.model.parent if self.model.name == run_folder.MODEL else self.model)

    @property
    def title(self) -> str:
        model = self.model or Path(self.spec.preset)
        run = model.parent.name if model.name == run_folder.MODEL else model.stem
        return f"{run} on {Path(os.path.abspath(self.dataset.source)).name}, {date.today().isoformat()}"
