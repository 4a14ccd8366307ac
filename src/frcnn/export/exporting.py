"""Converts a model, checks the result against it, and only then puts the result in its place."""

import os
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch

from frcnn.config import EXPORT_FORMATS, DetectOptions, ExportOptions, checked
from frcnn.errors import FrcnnError
from frcnn.export.agreement import EXACT, ROUNDED, Agreement, Objects, compare
from frcnn.export.converting import converting
from frcnn.export.samples import calibration_inputs, find_samples, images_to_check
from frcnn.export.savedmodel_process import convert, load_savedmodel
from frcnn.images.sizes import FixedShape
from frcnn.inference.exported import predictor_of
from frcnn.inference.predictor import Predictor
from frcnn.inference.runtimes import OPENVINO_FILE, OnnxRuntime, OpenVino
from frcnn.inference.streaming import Streamer
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.model.thresholds import with_conf
from frcnn.utils.arrays import Pixels
from frcnn.utils.console import counted, log
from frcnn.utils.extras import needing

_FAMILIAR_SCALE = 1.3  # training enlarges and shrinks by so much


@dataclass(frozen=True)
class _Job:
    model: FasterRcnn
    shape: FixedShape | None
    samples: list[str]
    int8: bool
    scratch: Path
    images: dict[str, Pixels]  # to check on
    expected: list[Objects]  # in each of those
    confidence: float  # the model's own, whatever the export's is

    def check(self, found: Iterable[Objects], rounds: bool = False) -> Agreement:
        tolerance = ROUNDED if self.int8 or rounds else EXACT
        return compare(self.expected, found, self.images, self.confidence, tolerance)

    def check_runtime(self, run: Callable[[Pixels, float], Objects], rounds: bool = False) -> Agreement:
        return self.check((run(pixels, 0) for pixels in self.images.values()), rounds)


def export(model: FasterRcnn, source: Path | None, to: str, out: Path, options: ExportOptions) -> Path:
    """`source` is the model's file."""
    _check_request(model, to, out, options)
    shape = _fixed_shape(model.spec, to, options)
    model = deepcopy(model).cpu()
    original = Predictor(model, torch.float32, (shape.width, shape.height) if shape else None)
    model.spec = with_conf(model.spec, options["conf"])
    int8 = options["int8"]
    samples = find_samples(options["samples"], source, model.spec, int8)
    images = images_to_check(samples, model.spec)
    expected = _found_by(original, images)

    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".frcnn-export-", dir=out.parent) as scratch:
        staged = Path(scratch, "staged", out.name)
        staged.parent.mkdir()
        writer = {"onnx": _onnx, "openvino": _openvino, "savedmodel": _savedmodel}[to]
        log.info(f"Converting to {to}; this takes half a minute or more")
        with converting(to):
            job = _Job(model, shape, samples, int8, Path(scratch), images, expected, original.spec.confidence)
            agreement = writer(job, staged)
        if agreement.fault or (int8 and not agreement.compared):
            fault = agreement.fault or "the model finds nothing in the samples"
            raise FrcnnError(f"the {to} export was not kept, as it does not agree with the model: {fault}")
        for written in staged.parent.iterdir():
            os.rename(written, out.with_name(written.name))
    log.info(
        f"The export agrees with the model on {agreement.images} images: "
        f"{agreement.twinned} of {agreement.compared} detections are found by both"
    )
    return out


def _check_request(model: FasterRcnn, to: str, out: Path, options: ExportOptions) -> None:
    if to not in EXPORT_FORMATS:
        raise FrcnnError(f"cannot export to {to!r}, only to {', '.join(EXPORT_FORMATS)}")
    if to == "onnx" and out.suffix.lower() != ".onnx":
        raise FrcnnError(f"{out}: the name of an ONNX file must end in .onnx")
    for path in [out, out.with_suffix(".bin")] if out.suffix == ".xml" else [out]:
        if path.exists() and (not path.is_dir() or path.suffix or any(path.iterdir())):
            raise FrcnnError(f"{path}: it exists, and nothing is overwritten; choose another name")
    if to == "savedmodel" and (options["int8"] or model.spec.tile):
        what = "int8 layers" if options["int8"] else "a model that predicts in tiles"
        raise FrcnnError(f"a SavedModel cannot hold {what}; export to onnx or openvino")


def _fixed_shape(spec: ModelSpec, to: str, options: ExportOptions) -> FixedShape | None:
    if not options["batch"] and not options["imgsz"]:
        return None
    if to != "onnx" or options["int8"]:
        raise FrcnnError("batch and imgsz fix the shapes of an ONNX file only, and without int8")
    if spec.tile:
        raise FrcnnError("a model that predicts in tiles has no fixed shape; leave batch and imgsz out")
    size = cast(tuple[int, int] | None, options["imgsz"])
    width, height = size or (spec.image_size, spec.short_side or spec.image_size)
    if spec.backbone_side and max(width, height) > spec.image_size:
        raise FrcnnError(f"imgsz can be {spec.image_size} at most: {spec.backbone} is built for one size")
    shape = FixedShape(options["batch"] or 1, width, height)
    log.info(f"The export takes {counted(shape.batch, 'image')} of {width}x{height} px at a time")
    scale = width / spec.resize_rule.size(width, height)[0]
    if not 1 / _FAMILIAR_SCALE <= scale <= _FAMILIAR_SCALE:
        log.warning(f"Objects will look {scale:.1f} times their size in training; score the export with val")
    return shape


def _found_by(predictor: Streamer, images: dict[str, Pixels]) -> list[Objects]:
    results = predictor.stream(images.values(), 0, checked(DetectOptions, {}))
    return [(found.boxes, found.scores, found.labels) for found in results]


def _onnx_model(job: _Job, runtime: str) -> Any:
    with needing(runtime, f"exporting to {runtime}"):
        from frcnn.export.onnx_network import network_graph
        from frcnn.export.quantization import int8_graph
        from frcnn.export.to_onnx import finished, framed

    spec = job.model.spec
    if job.shape:
        return finished(network_graph(job.model, job.shape), spec)
    if job.int8:
        return framed(
            int8_graph(job.model, calibration_inputs(job.samples, spec), runtime, job.scratch), spec
        )
    return framed(network_graph(job.model), spec)


def _onnx(job: _Job, path: Path) -> Agreement:
    path.write_bytes(_onnx_model(job, "onnx").SerializeToString())
    runtime = OnnxRuntime(path, "cpu")
    return (
        job.check(_found_by(predictor_of(runtime), job.images)) if job.shape else job.check_runtime(runtime)
    )


def _openvino(job: _Job, path: Path) -> Agreement:
    with needing("openvino", "exporting to openvino"):
        from frcnn.export.to_openvino import write_openvino

    path = path if path.suffix == ".xml" else path / OPENVINO_FILE
    path.parent.mkdir(exist_ok=True)
    onnx_model = _onnx_model(job, "openvino")
    write_openvino(onnx_model, path)
    agreement = job.check_runtime(OpenVino(path, "cpu", "float32"))
    fastest = OpenVino(path, "cpu")
    if not agreement.fault and fastest.rounds and (fault := job.check_runtime(fastest, rounds=True).fault):
        log.error(f"frcnn will run this export in float32, since in bfloat16 {fault}")  # warnings are muted
        del fastest  # it maps the file
        write_openvino(onnx_model, path, float32=True)
    return agreement


def _savedmodel(job: _Job, path: Path) -> Agreement:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    convert(job.model, path, job.scratch)
    return job.check_runtime(load_savedmodel(path, job.model.spec))
