"""The public object. It loads torch only for a model that needs it, so an export starts at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from time import monotonic
from typing import IO, TYPE_CHECKING, Any, Literal, Unpack, overload

from numpy.typing import NDArray
from PIL import Image

from frcnn import scoring
from frcnn.config import (
    CompareOptions,
    ExportOptions,
    LabelOptions,
    PredictOptions,
    ServeOptions,
    TrainOptions,
    ValOptions,
    checked,
    listed,
    lists_options,
)
from frcnn.datasets.dataset import Dataset
from frcnn.datasets.discovery import load_dataset
from frcnn.detections import Detections
from frcnn.errors import FrcnnError, did_you_mean
from frcnn.images.decoding import ImageLike, TensorLike
from frcnn.inference import sources, tracking
from frcnn.inference.exported import ExportedPredictor, predictor_of
from frcnn.inference.runtimes import find_export, open_runtime
from frcnn.inference.streaming import Streamer
from frcnn.labelling.batch import LabellingBatch, write_batch
from frcnn.metrics.comparison import Comparison
from frcnn.metrics.devkit import devkit_files, write_devkit
from frcnn.metrics.evaluation import Evaluation
from frcnn.metrics.scores import Scores
from frcnn.model.spec import ModelSpec
from frcnn.model.thresholds import thresholds_for
from frcnn.runtime.distributed import SINGLE_PROCESS, ProcessGroup, device_names
from frcnn.runtime.launch import launch
from frcnn.training import run_folder
from frcnn.training.run_config import RunConfig
from frcnn.training.run_folder import Run
from frcnn.training.state import EpochCallback
from frcnn.training.user_transform import UserFunction, require_usable
from frcnn.utils.console import log
from frcnn.utils.extras import needing
from frcnn.utils.gc import gc_paused
from frcnn.utils.outputs import output_folder, require_new
from frcnn.utils.provenance import call_text, environment, typed_command
from frcnn.weights.presets import PRESETS, default_preset

if TYPE_CHECKING:
    from frcnn.inference.predictor import Predictor
    from frcnn.model.faster_rcnn import FasterRcnn
    from frcnn.runtime.devices import Hardware
    from frcnn.training.validation import Validation


class Detector:
    """A preset to train, or a trained model. Its methods' keywords are named as on the command line.

    Args:
        model: A preset's name, a model file, a run's folder or an export. Default: the device's preset.
        device: `cpu`, `cuda`, `mps`, a GPU's number, or a list to train on several. Default: cuda or cpu.
        weights: `coco` for torchvision's COCO weights, with one of its three presets.
        precision: `float32` turns mixed precision off.

    Example:
        detector = Detector()
        detector.train("my-data", time="10m")
        found = detector.predict("photo.jpg")
    """

    # The processes that share `val` and `stream`. The command line sets this.
    process_group: ProcessGroup = SINGLE_PROCESS

    def __init__(
        self,
        model: str | Path | None = None,
        device: str | int | Sequence[str | int] | None = None,
        *,
        weights: Literal["coco"] | None = None,
        precision: Literal["auto", "float32"] | None = None,
    ) -> None:
        if precision not in (None, "auto", "float32"):
            raise FrcnnError(f"precision must be auto or float32, not {precision!r}")
        if weights not in (None, "coco"):
            raise FrcnnError(
                f"weights can only be coco, not {weights!r}; a model file goes in place of the preset"
            )
        self.path: Path | None = None
        self._device = ",".join(device_names(device)) or None
        self._weights: str | None = weights
        self._precision: str | None = precision
        self._is_default = not model
        self._name = str(model or default_preset(self._hardware.device.type))
        self._model: str | FasterRcnn | ExportedPredictor = self._name
        self._torch_predictor: Predictor | None = None
        self._latest_image: object = None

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
        """The threshold of a class that has none of its own."""
        return self._spec.confidence

    @property
    def thresholds(self) -> dict[str, float]:
        """For each class, the lowest score that `predict` keeps by default."""
        spec = self._spec
        return {name: spec.class_confidences.get(name, spec.confidence) for name in spec.classes}

    @property
    def model(self) -> FasterRcnn:
        """The `torch.nn.Module`. Later calls of the detector's methods see changes to it."""
        self._torch_predictor = None  # it holds a copy
        return self._in_torch("Detector.model")

    @lists_options(TrainOptions)
    def train(
        self,
        data: str | Path | None = None,
        *,
        resume: str | Path | None = None,
        callbacks: Sequence[EpochCallback] = (),
        transform: UserFunction | None = None,
        started: float | None = None,
        **options: Unpack[TrainOptions],
    ) -> Run:
        """Trains the preset or fine-tunes the model. The detector then holds the best weights.

        Args:
            data: A dataset's folder, zip, data.yaml or label file. `A+B` joins two.
            resume: The folder of a stopped run to go on with.
            callbacks: Each is called after every epoch with that row of `metrics.csv`, as a dict with None
                for an empty cell. One that returns True stops the run.
            transform: Your own augmentation, after frcnn's. It takes an RGB array, its boxes and their
                labels, and returns the three.
            started: An earlier reading of `time.monotonic()`, for `time` to count from.

        Example:
            run = Detector().train("my-data", epochs=20, callbacks=[print])
        """
        started = started or monotonic()
        chosen = checked(TrainOptions, options)
        if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
            raise FrcnnError(f"callbacks must be a list of functions, not {callbacks!r}")
        require_usable(transform, processes=len(device_names(self._device)))
        with gc_paused():
            from frcnn.training import trainer
            from frcnn.training.resuming import find_earlier_run

        model = str(self.path or self._name)
        command = self._command("train", data or "", options)
        config = RunConfig(
            str(data or ""),
            model,
            self._weights,
            self._device,
            self._precision,
            chosen,
            command,
            bool(transform),
            transform,
        )
        config, earlier = find_earlier_run(config, resume, self._given(options))
        if isinstance(earlier, Run):
            self._load(earlier.model)
            return earlier
        start = earlier or (self._model if isinstance(self._model, str) else self._in_torch("training"))
        self._use_hardware(config.device, config.precision)

        def write_report(folder: Path, dataset: Dataset, best: Validation) -> Path:
            self._load(folder / run_folder.MODEL)
            return self._write_report(
                folder, best.evaluation, best.scores, dataset, config.command, self._spec
            )

        with launch(config.device, partial(trainer.train_as_worker, config)) as group:
            if group.is_main:
                return trainer.train(config, start, group, started, callbacks, write_report)
            run = trainer.train_as_worker(config, group)  # under torchrun
        self._load(run.model)
        return run

    @lists_options(ValOptions)
    def val(self, data: str | Path, **options: Unpack[ValOptions]) -> Scores:
        """Scores the model on one split of `data`. Classes are matched by name.

        Unless `split` is given, the images that the model was trained on are left out.

        Example:
            print(detector.val("my-data", split="test").AP50)
        """
        chosen = checked(ValOptions, options)
        group = self.process_group
        if chosen["out"]:
            self._in_torch("a report")
        copy = Path(chosen["save_model"]).expanduser() if chosen["save_model"] and group.is_main else None
        if copy:
            self._in_torch("saving the thresholds")
            require_new(copy)
        dataset = load_dataset(data, unlabelled=chosen["unlabelled"])
        selection = scoring.select(dataset, self._spec, self.path, chosen["split"])
        # A place that cannot be written is refused before the work.
        devkit = chosen["devkit"] if group.is_main else None
        classes = listed(chosen["classes"]) or selection.dataset.classes
        paths = devkit_files(Path(devkit), selection.split, classes) if devkit else None
        folder = output_folder(chosen["out"], "val") if chosen["out"] and group.is_main else None

        scores, spec, _, found, evaluation = scoring.score_model(self._predictor, selection, chosen, group)
        if paths:
            write_devkit(paths, found)
        if copy:
            from frcnn.weights.model_file import save_model

            copy.parent.mkdir(parents=True, exist_ok=True)
            save_model(self._in_torch("saving the thresholds"), copy, spec)
            log.info(f"The model with these thresholds is {copy}")
        if folder and evaluation:
            command = self._command("val", data, options)
            spec = spec if chosen["tile"] is None else replace(spec, tile=chosen["tile"] or None)
            report = self._write_report(folder, evaluation, scores, selection.dataset, command, spec)
            log.info(f"The report is {report}")
        return scores

    @overload
    def predict(self, source: str | Path | TensorLike, **options: Unpack[PredictOptions]) -> Any: ...
    @overload
    def predict(
        self, source: Image.Image | NDArray[Any] | bytes | IO[bytes], **options: Unpack[PredictOptions]
    ) -> Detections: ...
    @overload
    def predict(self, source: Sequence[ImageLike], **options: Unpack[PredictOptions]) -> list[Detections]: ...
    @lists_options(PredictOptions)
    def predict(self, source: Any, **options: Unpack[PredictOptions]) -> Any:
        """Finds objects. One image gives `Detections`, and anything else a list of them.

        Args:
            source: An image (a file, its bytes, a PIL image, an RGB array or a tensor), a list or a batch of
                images, a folder, a pattern, a TIFF stack or a video.

        Example:
            found = detector.predict("photo.jpg", conf=0.3)
            print(found.boxes, found.names, found.scores)
        """
        if sources.is_live(source):
            raise FrcnnError("a camera or a stream may never end, so use stream()")
        results = [replace(found, picture=None) for found in self.stream(source, **options)]
        if not sources.is_one_image(source):
            return results
        self._latest_image = source  # so that a notebook can show `predict(Image.open(...))`
        return results[0]

    @lists_options(PredictOptions)
    def stream(
        self,
        source: ImageLike | Iterable[ImageLike],
        *,
        on_error: Callable[[FrcnnError], None] | None = None,
        **options: Unpack[PredictOptions],
    ) -> Iterator[Detections]:
        """Like `predict`, one result at a time.

        Args:
            source: As for `predict`, or any iterable of images, `camera`, or an RTSP or HTTP address.
            on_error: Gets the error of an unreadable image, which is then skipped.

        Example:
            for found in detector.stream("clip.mp4"):
                print(found.time, found.names)
        """
        chosen = checked(PredictOptions, options)
        predictor = self._predictor
        thresholds = thresholds_for(predictor.spec, chosen["conf"], chosen["classes"])
        least = thresholds
        if chosen["track"]:
            tracking.library()
            least = thresholds * tracking.FAINT_SHARE

        def results() -> Iterator[Detections]:
            for is_live, own in groupby(sources.expand(sources.as_list(source)), sources.is_live):
                if not is_live:
                    items = sources.with_frames(own, chosen["stride"])
                    yield from predictor.stream(items, least, chosen, on_error, self.process_group)
                    continue
                for frame in (
                    frame for live in own for frame in sources.live_frames(str(live), chosen["stride"])
                ):
                    yield from predictor.stream(
                        [frame], least, chosen, on_error
                    )  # a batch would make it wait

        return tracking.tracked(results(), thresholds) if chosen["track"] else results()

    @lists_options(LabelOptions)
    def label(
        self, data: str | Path, *, to: str, out: str | Path, **options: Unpack[LabelOptions]
    ) -> LabellingBatch:
        """Writes the images that are most worth labelling next, with the model's boxes to correct.

        Args:
            data: A dataset with images that have no labels yet, or a folder of images. `A+B` joins two.
            to: The tool or the format, as for `convert`.
            out: A new or empty folder.

        Example:
            print(detector.label("my-data", count=50, to="label-studio", out="batch-1"))
        """
        chosen = checked(LabelOptions, options)
        if chosen["review"]:
            self._in_torch("a review")
        model = str(self.path or self._name)
        return write_batch(self._predictor, model, str(data), to, Path(out).expanduser(), chosen)

    @lists_options(ExportOptions)
    def export(self, *, to: str, out: str | Path, **options: Unpack[ExportOptions]) -> Path:
        """Writes the model for another runtime, if the result agrees with it.

        Args:
            to: `onnx`, `openvino` or `savedmodel`.
            out: The new file or folder, which is returned.

        Example:
            detector.export(to="onnx", out="model.onnx")
            detector.export(to="onnx", out="fixed.onnx", batch=4, imgsz=(512, 384))
        """
        chosen = checked(ExportOptions, options)
        model = self._in_torch("exporting")
        from frcnn.export.exporting import export

        return export(model, self.path, to, Path(out).expanduser(), chosen)

    @lists_options(ServeOptions)
    def serve(self, **options: Unpack[ServeOptions]) -> None:
        """Answers HTTP requests until the process is interrupted.

        Example:
            detector.serve(port=8000)
        """
        chosen = checked(ServeOptions, options)
        with needing("serve", "the server"):
            from frcnn.serve.app import serve

        serve(self._predictor, chosen)

    def __getstate__(self) -> dict[str, Any]:
        """A model in torch travels with its weights, and an export as its path."""
        state = vars(self) | {"_torch_predictor": None, "_latest_image": None}
        state.pop("_hardware", None)
        if isinstance(self._model, ExportedPredictor):
            state["_model"] = self.path
        elif not isinstance(self._model, str) and self._hardware.device.type != "cpu":
            state["_model"] = deepcopy(self._model).cpu()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        model = state["_model"]
        if isinstance(model, Path):
            self._load(model)
        elif not isinstance(model, str):
            model.to(self._hardware.device)

    def _given(self, options: Mapping[str, Any]) -> set[str]:
        """The choices that the user made, and that a resumed run must therefore share."""
        preset = None if self._is_default or self.path else self._name
        choices = {**options, "weights": self._weights, "model": preset}
        return {name for name, value in choices.items() if value is not None}

    def _command(self, verb: str, data: str | Path, options: Mapping[str, Any]) -> str:
        model = self.path or self._name
        made = call_text(
            "Detector", model, device=self._device, weights=self._weights, precision=self._precision
        )
        return typed_command.get() or f"{made}.{call_text(verb, data, **options)}"

    def _write_report(
        self,
        folder: Path,
        evaluation: Evaluation,
        scores: Scores,
        dataset: Dataset,
        command: str,
        spec: ModelSpec,
    ) -> Path:
        with gc_paused():
            from frcnn.report.page import write_report
            from frcnn.report.report_data import ReportData, find_run

        origin = {"command": command, **environment(self._hardware.device, self._hardware.precision)}
        return write_report(
            folder, ReportData(evaluation, scores, dataset, spec, origin, find_run(self.path), self.path)
        )

    def _load(self, path: Path) -> None:
        if exported := find_export(path):
            self._model = predictor_of(open_runtime(exported, self._device, self._precision))
            self.path = exported.absolute()
            return
        if path.is_dir():
            path /= run_folder.MODEL
        if not path.exists() and path.with_name(run_folder.CHECKPOINT).exists():
            raise FrcnnError(
                f"{path.parent}: its run has saved no model yet; go on with frcnn train --resume"
            )
        if not path.exists():
            hint = did_you_mean(str(path), PRESETS)
            raise FrcnnError(f"{path}: neither a model file nor a preset ({', '.join(PRESETS)}){hint}")
        with gc_paused():
            from frcnn.weights.model_file import load_model

        self._model = load_model(path).to(self._hardware.device)
        self._torch_predictor = None
        self.path = path.absolute()

    @cached_property
    def _hardware(self) -> Hardware:
        with gc_paused():
            from frcnn.runtime.devices import choose_hardware

        return choose_hardware(self._device, self._precision)

    def _use_hardware(self, device: str | None, precision: str | None) -> None:
        self._device = device
        self._precision = precision
        vars(self).pop("_hardware", None)
        _ = self._hardware  # a device that is gone is refused before any worker starts

    @property
    def _spec(self) -> ModelSpec:
        return self._trained().spec

    def _trained(self) -> FasterRcnn | ExportedPredictor:
        if isinstance(self._model, str):
            raise FrcnnError(
                f"{self._model} is a preset and has learned nothing yet: train it, or name a model file"
            )
        return self._model

    def _in_torch(self, purpose: str) -> FasterRcnn:
        model = self._trained()
        if isinstance(model, ExportedPredictor):
            raise FrcnnError(f"{self.path}: {purpose} needs the model file that this export was made from")
        return model

    @property
    def _predictor(self) -> Streamer:
        model = self._trained()
        if isinstance(model, ExportedPredictor):
            return model
        if self._torch_predictor is None or self._torch_predictor.is_outdated():
            from frcnn.inference.predictor import Predictor

            self._torch_predictor = Predictor(model, self._hardware.dtype)
        return self._torch_predictor


@lists_options(CompareOptions)
def compare(
    models: Sequence[Detector | str | Path], data: str | Path, **options: Unpack[CompareOptions]
) -> Comparison:
    """Scores several models on the same images, and says whether their differences are more than chance.

    Args:
        models: Detectors, or what `Detector` takes.
        data: A dataset. Unless `split` is given, images that any of the models was trained on are left out.

    Example:
        print(frcnn.compare(["runs/old", "runs/new"], "my-data"))
    """
    chosen = checked(ValOptions, checked(CompareOptions, options))
    if isinstance(models, str | Path) or len(models) < 2:
        raise FrcnnError("a comparison needs a list of two models or more")
    detectors = [own if isinstance(own, Detector) else Detector(own) for own in models]
    dataset = load_dataset(data, unlabelled=chosen["unlabelled"])
    selections = [scoring.select(dataset, own._spec, own.path, chosen["split"]) for own in detectors]
    names = [own._name for own in detectors]
    predictors = [own._predictor for own in detectors]
    return scoring.compare_models(names, predictors, selections, chosen, detectors[0].process_group)
