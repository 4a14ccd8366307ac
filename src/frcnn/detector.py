"""The public object: train, val and predict."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from frcnn.collector import collector_paused
from frcnn.config import PredictSettings, TrainSettings, ValSettings, seconds
from frcnn.console import log
from frcnn.data.dataset import Dataset
from frcnn.data.discovery import load_dataset
from frcnn.data.splitting import training_split_name
from frcnn.devices import choose_hardware, keep_freed_memory
from frcnn.errors import FrcnnError, did_you_mean
from frcnn.inference.predictor import Predictor
from frcnn.inference.sources import expand, is_folder
from frcnn.metrics.devkit import devkit_files, write_devkit
from frcnn.metrics.examination import Examination, examine
from frcnn.metrics.scores import Scores, score
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.outputs import output_folder
from frcnn.provenance import call_text, environment, typed_command
from frcnn.structures import Detections, ImageLike
from frcnn.training import run_folder
from frcnn.training.run_folder import Run
from frcnn.training.start import train
from frcnn.weights.from_torchvision import fetch_coco
from frcnn.weights.model_file import load_model
from frcnn.weights.presets import PRESETS, default_preset


class Detector:
    """A preset to train, or a trained model. Settings are keywords, named as on the command line."""

    def __init__(
        self,
        model: str | Path | None = None,
        device: str | int | None = None,
        *,
        weights: str | None = None,
        precision: str | None = None,
    ) -> None:
        """`model` is a preset's name, a model file or a run's folder; the default suits the device."""
        self._hardware = choose_hardware(device, precision)
        self.device = self._hardware.device
        if self.device.type == "cpu":
            keep_freed_memory()
        self.path: Path | None = None
        self._name = str(model or default_preset(self.device.type))
        self._options = {"device": device, "weights": weights, "precision": precision}
        self._model: str | FasterRcnn = self._name
        if weights not in (None, "coco"):
            raise FrcnnError(
                f"weights can only be coco, not {weights!r}; a model file goes in place of the preset"
            )
        if weights:
            self._model = fetch_coco(self._name).to(self.device)
        elif self._name not in PRESETS or isinstance(model, Path):
            self._load(Path(self._name).expanduser())

    @property
    def classes(self) -> list[str]:
        return list(self._trained().spec.classes)

    @property
    def confidence(self) -> float:
        """The lowest score that `predict` keeps by default."""
        return self._trained().spec.confidence

    def train(self, data: str | Path, *, started: float | None = None, **settings: Any) -> Run:
        """Trains the preset, or fine-tunes the model, on `data`. It then holds the best weights.

        `time` counts from this call, or from `started`, an earlier reading of `time.monotonic()`.
        """
        started = started or monotonic()
        chosen = TrainSettings.from_keywords(settings)
        run_folder.require_free(chosen.out)
        dataset, command = load_dataset(data, chosen.val), self._command("train", data, settings)
        folder, best, epochs = train(self._model, dataset, chosen, self._hardware, started, command)
        self._load(folder / run_folder.MODEL)
        report = self._write_report(folder, best.examination, best.scores, dataset, command)
        elapsed = monotonic() - started
        if chosen.time and elapsed > seconds(chosen.time):
            log.warning(f"The time given was too short: start-up, training and scoring took {elapsed:.0f} s")
        return Run(folder, best.scores, epochs, round(elapsed, 1), report)

    def val(self, data: str | Path, **settings: Any) -> Scores:
        """Scores the model on one split of `data`. Classes are matched by name."""
        chosen = ValSettings.from_keywords(settings)
        dataset = self._with_held_out(self._in_own_classes(data))
        split, samples = dataset.split_to_score(chosen.split)
        paths = devkit_files(chosen.devkit, split, dataset.classes) if chosen.devkit else None
        folder = output_folder(chosen.out, "val") if chosen.out else None
        results = self._predictor.for_scoring(samples, chosen, traced=bool(folder))
        examination = examine(samples, dataset.classes, results) if folder else None
        found = examination.found if examination else [detections for detections, _ in results]
        if paths:
            write_devkit(paths, found)
        scores = score(samples, found, dataset.classes, split, chosen.iou)
        if folder and examination:
            report = self._write_report(
                folder, examination, scores, dataset, self._command("val", data, settings)
            )
            log.info(f"The report is {report}")
        return scores

    @overload
    def predict(self, source: str | Path, **settings: Any) -> Any: ...
    @overload
    def predict(self, source: Image.Image | NDArray[Any], **settings: Any) -> Detections: ...
    @overload
    def predict(self, source: Sequence[ImageLike], **settings: Any) -> list[Detections]: ...
    def predict(self, source: Any, **settings: Any) -> Any:
        """`Detections` for one image (a file, a PIL image or an RGB array); a list for a folder or a list."""
        results = list(self.stream(source, **settings))
        return results[0] if _is_one(source) and not is_folder(source) else results

    def stream(
        self,
        source: ImageLike | Iterable[ImageLike],
        *,
        on_error: Callable[[FrcnnError], None] | None = None,
        **settings: Any,
    ) -> Iterator[Detections]:
        """Like `predict`, one result at a time. With `on_error`, an unreadable image is passed over."""
        sources: Any = [source] if _is_one(source) else source
        chosen = PredictSettings.from_keywords(settings)
        conf = self.confidence if chosen.conf is None else chosen.conf
        return self._predictor.stream(expand(sources), conf, chosen, on_error)

    def _command(self, verb: str, data: str | Path, settings: dict[str, Any]) -> str:
        made = call_text("Detector", self.path or self._name, **self._options)
        return typed_command.get() or f"{made}.{call_text(verb, data, **settings)}"

    def _write_report(
        self, folder: Path, examination: Examination, scores: Scores, dataset: Dataset, command: str
    ) -> Path:
        with collector_paused():
            from frcnn.report.page import write_report
            from frcnn.report.subject import Subject, find_run

        origin = {"command": command, **environment(self.device, self._hardware.precision)}
        spec = self._trained().spec
        return write_report(folder, Subject(examination, scores, dataset, spec, origin, find_run(self.path)))

    def _load(self, path: Path) -> None:
        path = path / run_folder.MODEL if path.is_dir() else path
        if not path.exists():
            presets = f"{', '.join(PRESETS)}){did_you_mean(str(path), PRESETS)}"
            raise FrcnnError(f"{path}: neither a model file nor a preset ({presets}")
        self._model, self.path = load_model(path).to(self.device), path
        self.__dict__.pop("_predictor", None)

    def _trained(self) -> FasterRcnn:
        if isinstance(self._model, str):
            raise FrcnnError(
                f"{self._model} is a preset and has learned nothing yet: train it, or name a model file"
            )
        return self._model

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._trained(), self._hardware.dtype)

    def _in_own_classes(self, data: str | Path) -> Dataset:
        """The dataset with the model's classes first, and in their order."""
        known, dataset = self.classes, load_dataset(data)
        if self._trained().head is None:
            if len(dataset.classes) > 1:
                log.warning("This model finds objects without naming them, so all classes are scored as one")
            return dataset.as_one_class(known[0])
        unknown = [name for name in dataset.classes if name not in known]
        if len(unknown) == len(dataset.classes):
            raise FrcnnError(f"{data}: none of its classes {unknown[:5]} is among the model's {known[:5]}")
        if unknown:
            log.warning(f"The model does not know {', '.join(unknown)}, so their objects count as missed")
        return dataset.with_classes(known + unknown)

    def _with_held_out(self, dataset: Dataset) -> Dataset:
        """Restores the split that training made, lest a set without one be scored on what it taught."""
        name = training_split_name(dataset)
        if self.path is None or name not in dataset.splits or (name != "val" and "val" in dataset.labelled()):
            return dataset
        held = run_folder.find_held_out(self.path.parent, dataset.splits[name])
        if not held:
            return dataset
        rest = sorted(set(dataset.splits[name]) - set(held), key=lambda sample: sample.image)
        return replace(dataset, splits={**dataset.splits, "train": rest, "val": held})


def _is_one(source: object) -> bool:
    if isinstance(source, np.ndarray):
        return source.ndim != 4
    return isinstance(source, str | bytes | os.PathLike) or not isinstance(source, Iterable)
