"""What a report is about."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from frcnn.console import log
from frcnn.data.dataset import Dataset
from frcnn.data.formats.parsing import read_json, reading
from frcnn.errors import FrcnnError
from frcnn.metrics.diagnosis import Diagnosis, diagnose
from frcnn.metrics.examination import Examination
from frcnn.metrics.scores import Scores
from frcnn.model.spec import ModelSpec
from frcnn.training import run_folder
from frcnn.training.history import Columns, History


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
            history = History(model.parent).columns()
        return RunRecord(read_json(str(config)), history, batch.read_bytes() if batch.is_file() else None)
    except FrcnnError as error:  # a spreadsheet may have saved the file in its own way
        log.warning(f"The report leaves the run out, as a file is not as training wrote it: {error}")
        return None


@dataclass(frozen=True)
class Subject:
    examination: Examination
    scores: Scores
    dataset: Dataset
    spec: ModelSpec
    origin: dict[str, Any]  # the command, the device, the precision and the versions
    run: RunRecord | None

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """At the confidence that `predict` uses."""
        return diagnose(self.examination, self.spec.confidence)

    @cached_property
    def files(self) -> list[str]:
        """Each image's path below the folder that holds them all."""
        paths = [os.path.splitdrive(os.path.abspath(sample.image))[1] for sample in self.examination.samples]
        root = os.path.commonpath([os.path.dirname(path) for path in paths])
        return [os.path.relpath(path, root) for path in paths]
