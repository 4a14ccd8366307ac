"""The public object. It loads torch only for a model that needs it, so an export starts at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, overload

from numpy.typing import NDArray
from PIL import Image

from frcnn.collector import collector_paused
from frcnn.config import ExportSettings, PredictSettings, ServeSettings, TrainSettings, ValSettings, seconds
from frcnn.console import log
from frcnn.data.dataset import Dataset
from frcnn.data.discovery import load_dataset
from frcnn.data.splitting import training_split_name
from frcnn.errors import FrcnnError, did_you_mean
from frcnn.extras import needing
from frcnn.inference import sources, video
from frcnn.inference.exported import ExportedPredictor
from frcnn.inference.runtimes import find_export, open_runtime
from frcnn.inference.streaming import Streamer
from frcnn.metrics.devkit import devkit_files, write_devkit
from frcnn.metrics.examination import Examination, examine
from frcnn.metrics.scores import Scores, score
from frcnn.model.spec import ModelSpec
from frcnn.outputs import output_folder
from frcnn.provenance import call_text, environment, typed_command
from frcnn.structures import Detections, ImageLike
from frcnn.team.joining import together
from frcnn.team.members import current_team, device_names
from frcnn.training import run_folder
from frcnn.training.order import Order
from frcnn.training.run_folder import Run
from frcnn.weights.presets import PRESETS, default_preset

if TYPE_CHECKING:
    from frcnn.devices import Hardware
    from frcnn.model.faster_rcnn import FasterRcnn


class Detector:
    """A preset to train, or a trained model. Settings are keywords, named as on the command line."""

    def __init__(
        self,
        model: str | Path | None = None,
        device: str | int | Sequence[str | int] | None = None,
        *,
        weights: str | None = None,
        precision: str | None = None,
    ) -> None:
        """`model` is a preset's name, a model file, a run's folder or an export."""
        self.path: Path | None = None
        self._is_default, device = not model, ",".join(device_names(device)) or None
        self._options: dict[str, Any] = {"device": device, "weights": weights, "precision": precision}
        self._name = str(model or default_preset(self._hardware.device.type))
        self._model: str | FasterRcnn | ExportedPredictor = self._name
        if precision not in (None, "auto", "float32"):
            raise FrcnnError(f"precision must be auto or float32, not {precision!r}")
        if weights not in (None, "coco"):
            raise FrcnnError(
                f"weights can only be coco, not {weights!r}; a model file goes in place of the preset"
            )
        if weights:
            from frcnn.weights.from_torchvision import fetch_coco

            self._model = fetch_coco(self._name).to(self._hardware.device)
        elif self._name not in PRESETS or isinstance(model, Path):
            self._load(Path(self._name).expanduser())
        else:
            _ = self._hardware  # a wrong device is refused now

    @property
    def classes(self) -> list[str]:
        return list(self._spec.classes)

    @property
    def confidence(self) -> float:
        """The lowest score that `predict` keeps by default."""
        return self._spec.confidence

    def train(
        self,
        data: str | Path | None = None,
        *,
        resume: str | Path | None = None,
        started: float | None = None,
        **settings: Any,
    ) -> Run:
        """Trains on `data`, or goes on with the run in the folder `resume`. It then holds the best weights.

        `time` counts from this call, or from `started`, an earlier reading of `time.monotonic()`.
        """
        started = started or monotonic()
        with collector_paused():
            from frcnn.training.resuming import settle

        chosen, command = TrainSettings.from_keywords(settings), self._command("train", data or "", settings)
        model = str(self.path or self._name)
        order = Order(str(data or ""), model, settings=chosen, command=command, **self._options)
        given = settings | self._options | {"model": None if self._is_default or self.path else model}
        order, earlier = settle(order, resume, {name for name in given if given[name] is not None})
        if isinstance(earlier, Run):
            self._load(earlier.model)
            return earlier
        start = earlier or (self._model if isinstance(self._model, str) else self._in_torch("training"))
        self._options |= {"device": order.device, "precision": order.precision}
        vars(self).pop("_hardware", None)
        _ = self._hardware  # a device that is gone is refused before any helper starts
        with together(order.device, partial(_follow, order)) as team:
            run: Run = team.from_leader(self._lead(start, order, started)) if team.leads else _follow(order)
        if not team.leads:
            self._load(run.model)
        return run

    def _lead(self, start: "str | FasterRcnn | Path", order: Order, started: float) -> Run:
        with collector_paused():
            from frcnn.training.start import leading

        with leading(start, order, self._hardware, started) as (folder, dataset, (best, epochs, started)):
            self._load(folder / run_folder.MODEL)
            report = self._write_report(folder, best.examination, best.scores, dataset, order.command)
            run = Run(folder, best.scores, epochs, round(monotonic() - started, 1), report)
            run_folder.finish(run)
        if order.settings.time and run.seconds > seconds(order.settings.time):
            log.warning(
                f"The time given was too short: start-up, training and scoring took {run.seconds:.0f} s"
            )
        return run

    def val(self, data: str | Path, **settings: Any) -> Scores:
        """Scores the model on one split of `data`. Classes are matched by name."""
        chosen, leads = ValSettings.from_keywords(settings), current_team.get().leads
        if chosen.out:
            self._in_torch("a report")
        dataset = self._with_held_out(self._in_own_classes(data))
        split, samples = dataset.split_to_score(chosen.split)
        paths = devkit_files(chosen.devkit, split, dataset.classes) if chosen.devkit and leads else None
        folder = output_folder(chosen.out, "val") if chosen.out and leads else None
        results = self._predictor.for_scoring(samples, chosen, traced=bool(chosen.out))
        examination = examine(samples, dataset.classes, results) if folder else None
        found = examination.found if examination else [detections for detections, _ in results]
        if paths:
            write_devkit(paths, found)
        scores = score(samples, found, dataset.classes, split, chosen.iou)
        if folder and examination:
            report = self._write_report(
                folder, examination, scores, dataset, self._command("val", data, settings), chosen.tile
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
        """`Detections` for one image (a file, a PIL image or an RGB array); else a list of them."""
        if sources.is_camera(source):
            raise FrcnnError("a camera never ends, so use stream()")
        results = [replace(found, picture=None) for found in self.stream(source, **settings)]
        return results[0] if sources.is_one_image(source) else results

    def stream(
        self,
        source: ImageLike | Iterable[ImageLike],
        *,
        on_error: Callable[[FrcnnError], None] | None = None,
        **settings: Any,
    ) -> Iterator[Detections]:
        """Like `predict`, one result at a time. With `on_error`, an unreadable image is passed over."""
        chosen = PredictSettings.from_keywords(settings)
        conf = self.confidence if chosen.conf is None else chosen.conf
        predictor = self._predictor

        def batches() -> Iterator[Iterable[Any]]:
            for live, own in groupby(sources.expand(sources.as_list(source)), sources.is_camera):
                if live:  # one at a time, or each frame would wait for later ones
                    yield from ([frame] for camera in own for frame in video.read_camera(str(camera)))
                else:
                    yield sources.with_frames(own)

        return (found for items in batches() for found in predictor.stream(items, conf, chosen, on_error))

    def export(self, *, to: str, out: str | Path, **settings: Any) -> Path:
        """Writes the model as `onnx`, `openvino` or `savedmodel`, if the result agrees with it."""
        model, chosen = self._in_torch("exporting"), ExportSettings.from_keywords(settings)
        from frcnn.export.exporting import export

        return export(model, self.path, to, Path(out).expanduser(), chosen)

    def serve(self, **settings: Any) -> None:
        """Answers HTTP requests until the process is interrupted."""
        chosen = ServeSettings.from_keywords(settings)
        with needing("serve", "the server"):
            from frcnn.serve.app import serve

        serve(self._predictor, chosen)

    def _command(self, verb: str, data: str | Path, settings: dict[str, Any]) -> str:
        made = call_text("Detector", self.path or self._name, **self._options)
        return typed_command.get() or f"{made}.{call_text(verb, data, **settings)}"

    def _write_report(
        self,
        folder: Path,
        examination: Examination,
        scores: Scores,
        dataset: Dataset,
        command: str,
        tile: int | None = None,
    ) -> Path:
        with collector_paused():
            from frcnn.report.page import write_report
            from frcnn.report.subject import Subject, find_run

        origin = {"command": command, **environment(self._hardware.device, self._hardware.precision)}
        spec = self._spec if tile is None else replace(self._spec, tile=tile or None)
        return write_report(folder, Subject(examination, scores, dataset, spec, origin, find_run(self.path)))

    def _load(self, path: Path) -> None:
        if exported := find_export(path):
            runtime = open_runtime(exported, self._options["device"], self._options["precision"])
            self._model, self.path = ExportedPredictor(runtime), exported
            return
        path = path / run_folder.MODEL if path.is_dir() else path
        if not path.exists() and path.with_name(run_folder.CHECKPOINT).exists():
            raise FrcnnError(
                f"{path.parent}: its run has saved no model yet; go on with frcnn train --resume"
            )
        if not path.exists():
            presets = f"{', '.join(PRESETS)}){did_you_mean(str(path), PRESETS)}"
            raise FrcnnError(f"{path}: neither a model file nor a preset ({presets}")
        with collector_paused():
            from frcnn.weights.model_file import load_model

        self._model, self.path = load_model(path).to(self._hardware.device), path
        self.__dict__.pop("_predictor", None)

    @cached_property
    def _hardware(self) -> "Hardware":
        with collector_paused():
            from frcnn.devices import choose_hardware, keep_freed_memory

        hardware = choose_hardware(self._options["device"], self._options["precision"])
        if hardware.device.type == "cpu":
            keep_freed_memory()
        return hardware

    @property
    def _spec(self) -> ModelSpec:
        return self._trained().spec

    def _in_torch(self, purpose: str) -> "FasterRcnn":
        if isinstance(model := self._trained(), ExportedPredictor):
            raise FrcnnError(f"{self.path}: {purpose} needs the model file that this export was made from")
        return model

    def _trained(self) -> "FasterRcnn | ExportedPredictor":
        if isinstance(self._model, str):
            raise FrcnnError(
                f"{self._model} is a preset and has learned nothing yet: train it, or name a model file"
            )
        return self._model

    @cached_property
    def _predictor(self) -> Streamer:
        if isinstance(model := self._trained(), ExportedPredictor):
            return model
        from frcnn.inference.predictor import Predictor

        return Predictor(model, self._hardware.dtype)

    def _in_own_classes(self, data: str | Path) -> Dataset:
        """The dataset with the model's classes first, and in their order."""
        known, dataset = self.classes, load_dataset(data)
        if not self._spec.head_width:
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


def _follow(order: Order) -> Run:
    with collector_paused():
        from frcnn.training.start import follow

    follow(Detector(device=order.device, precision=order.precision)._hardware)
    return current_team.get().from_leader()
