"""Converts a model, checks the result against it, and only then puts the result in its place."""

import os
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from frcnn.config import EXPORT_FORMATS, DetectOptions, ExportOptions, checked
from frcnn.errors import FrcnnError
from frcnn.export.agreement import EXACT, ROUNDED, Agreement, Detect, Objects, Tolerance, compare
from frcnn.export.converting import converting
from frcnn.export.samples import calibration_inputs, find_samples, images_to_check
from frcnn.export.savedmodel_process import convert, load_savedmodel
from frcnn.inference.predictor import Predictor
from frcnn.inference.runtimes import OPENVINO_FILE, OnnxRuntime, OpenVino
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.thresholds import with_conf
from frcnn.utils.arrays import Pixels
from frcnn.utils.console import log
from frcnn.utils.extras import needing


@dataclass(frozen=True)
class _Job:
    model: FasterRcnn
    samples: list[str]
    int8: bool
    scratch: Path
    check: Callable[[Detect, Tolerance], Agreement]

    @property
    def tolerance(self) -> Tolerance:
        return ROUNDED if self.int8 else EXACT


def export(model: FasterRcnn, source: Path | None, to: str, out: Path, options: ExportOptions) -> Path:
    """`source` is the model's file."""
    _check_request(model, to, out, options)
    model = deepcopy(model).cpu()
    original = Predictor(model, torch.float32)
    model.spec = with_conf(model.spec, options["conf"])
    samples = find_samples(options["samples"], source)
    images = images_to_check(samples, model.spec)

    def detect(pixels: Pixels, min_score: float) -> Objects:
        (found,) = original.stream([pixels], min_score, checked(DetectOptions, {}))
        return found.boxes, found.scores, found.labels

    def check(exported: Detect, tolerance: Tolerance) -> Agreement:
        return compare(detect, exported, images, original.spec.confidence, tolerance)

    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".frcnn-export-", dir=out.parent) as scratch:
        staged = Path(scratch, "staged", out.name)
        staged.parent.mkdir()
        writer = {"onnx": _onnx, "openvino": _openvino, "savedmodel": _savedmodel}[to]
        log.info(f"Converting to {to}; this takes half a minute or more")
        with converting(to):
            agreement = writer(_Job(model, samples, options["int8"], Path(scratch), check), staged)
        if agreement.fault or (options["int8"] and not agreement.compared):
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
    if options["int8"] and not options["samples"]:
        raise FrcnnError("int8 needs samples: a folder of typical images, to calibrate the quantization on")


def _onnx_model(job: _Job, extra: str) -> Any:
    with needing(extra, f"exporting to {extra}"):
        from frcnn.export.onnx_network import network_graph
        from frcnn.export.quantization import quantize
        from frcnn.export.to_onnx import framed

    network = network_graph(job.model)
    if job.int8:
        network = quantize(network, calibration_inputs(job.samples, job.model.spec), job.scratch)
    return framed(network, job.model.spec)


def _onnx(job: _Job, path: Path) -> Agreement:
    path.write_bytes(_onnx_model(job, "onnx").SerializeToString())
    return job.check(OnnxRuntime(path, "cpu"), job.tolerance)


def _openvino(job: _Job, path: Path) -> Agreement:
    with needing("openvino", "exporting to openvino"):
        from frcnn.export.to_openvino import write_openvino

    path = path if path.suffix == ".xml" else path / OPENVINO_FILE
    path.parent.mkdir(exist_ok=True)
    onnx_model = _onnx_model(job, "openvino")
    write_openvino(onnx_model, path)
    agreement = job.check(OpenVino(path, "cpu", "float32"), job.tolerance)
    fastest = OpenVino(path, "cpu")
    if not agreement.fault and fastest.rounds and (fault := job.check(fastest, ROUNDED).fault):
        log.error(f"frcnn will run this export in float32, since in bfloat16 {fault}")  # warnings are muted
        del fastest  # it maps the file
        write_openvino(onnx_model, path, float32=True)
    return agreement


def _savedmodel(job: _Job, path: Path) -> Agreement:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    convert(job.model, path, job.scratch)
    return job.check(load_savedmodel(path, job.model.spec), job.tolerance)
