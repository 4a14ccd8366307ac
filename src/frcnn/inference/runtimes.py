"""Runs an exported model in ONNX Runtime or in OpenVINO. Neither needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frcnn.errors import FrcnnError, first_line
from frcnn.images.sizes import FixedShape
from frcnn.model.spec import ModelSpec
from frcnn.runtime.distributed import device_names
from frcnn.utils.arrays import Floats, Ints, Pixels
from frcnn.utils.extras import needing
from frcnn.weights.header import read_spec

# An export holds its lowest score as a constant of this name, which is made an input here.
MIN_SCORE = "min_score"
OPENVINO_FILE = "model.xml"  # in a folder


def expose_min_score(onnx_model: Any) -> Floats:
    """Makes the constant an input, and returns the value that it had."""
    import onnx

    constants = onnx_model.graph.initializer
    constant = constants.pop([constant.name for constant in constants].index(MIN_SCORE))
    onnx_model.graph.input.append(onnx.helper.make_tensor_value_info(MIN_SCORE, onnx.TensorProto.FLOAT, []))
    return onnx.numpy_helper.to_array(constant)


def as_export_input(pixels: Pixels, spec: ModelSpec) -> Pixels | Floats:
    """The export of a model for images of more than 8 bits takes their own values, and maps them itself."""
    pixel_range = spec.resize_rule.pixel_range
    return pixel_range.original(pixels) if pixel_range else pixels


class OnnxRuntime:
    def __init__(self, path: Path, device: str) -> None:
        with needing("onnx", "an ONNX file"):
            import onnx
            import onnxruntime

        providers = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
        if providers.get(device) not in onnxruntime.get_available_providers():
            raise FrcnnError(
                f"ONNX Runtime cannot use device {device!r}; it takes cpu or, from onnxruntime-gpu, cuda"
            )
        with _opening(path, "an ONNX"):
            model = onnx.load(path, "protobuf", load_external_data=False)
            self.spec = read_spec(path, {entry.key: entry.value for entry in model.metadata_props})
            expose_min_score(model)
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.force_spinning_stop", "1")  # the next image is decoding
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, [providers[device]]
            )
        first = self._session.get_inputs()[0]
        self.shape = None
        if first.name == "images":
            batch, _, height, width = first.shape
            self.shape = FixedShape(batch, width, height)

    def __call__(self, pixels: Pixels, min_score: float) -> tuple[Floats, Floats, Ints]:
        boxes, scores, labels = self.run(min_score, image=as_export_input(pixels, self.spec))
        return boxes, scores, labels

    def run(self, min_score: float, **inputs: NDArray[Any]) -> list[NDArray[Any]]:
        return self._session.run(None, inputs | {MIN_SCORE: np.array(min_score, np.float32)})


class OpenVino:
    def __init__(self, path: Path, device: str, precision: str | None = None) -> None:
        with needing("openvino", "an OpenVINO model"):
            import openvino
            from openvino import opset13

        if device != "cpu":
            raise FrcnnError(f"frcnn runs an OpenVINO model on the cpu, not on {device!r}")
        core = openvino.Core()
        with _opening(path, "an OpenVINO"):
            model = core.read_model(path)
            keys = ("format", "format_version", "spec", "precision")
            notes = {
                k: model.get_rt_info(["frcnn", k]).astype(str)
                for k in keys
                if model.has_rt_info(["frcnn", k])
            }
            self.spec = read_spec(path, notes)
            constant = next(node for node in model.get_ops() if node.friendly_name == MIN_SCORE)
            threshold = opset13.parameter([], np.float32)
            constant.output(0).replace(threshold.output(0))
            model.add_parameters([threshold])
            # As in torch, layers run in bfloat16 where the processor has it.
            native = core.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16
            self.rounds = native and "float32" not in (precision, notes.get("precision"))
            options = {"INFERENCE_PRECISION_HINT": "bf16" if self.rounds else "f32"}
            self._request = core.compile_model(model, "CPU", options).create_infer_request()
        self._in_use = Lock()

    def __call__(self, pixels: Pixels, min_score: float) -> tuple[Floats, Floats, Ints]:
        with self._in_use:
            inputs = [as_export_input(pixels, self.spec), np.array(min_score, np.float32)]
            boxes, scores, labels = self._request.infer(inputs).to_tuple()
        return boxes, scores, labels


def find_export(path: Path) -> Path | None:
    """The exported file that `path` means, if it does not mean a model file."""
    if (path / "saved_model.pb").is_file():
        raise FrcnnError(f"{path}: a SavedModel is for TensorFlow; name the model file that it was made from")
    if (path / OPENVINO_FILE).is_file():
        return path / OPENVINO_FILE
    return path if path.suffix.lower() in (".onnx", ".xml") and path.is_file() else None


def open_runtime(path: Path, device: str | None, precision: str | None) -> OnnxRuntime | OpenVino:
    name = ",".join(dict.fromkeys(device_names(device))) or "cpu"
    return OpenVino(path, name, precision) if path.suffix.lower() == ".xml" else OnnxRuntime(path, name)


@contextmanager
def _opening(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except FrcnnError:
        raise
    except Exception as error:  # protobuf and each runtime raise their own
        cause = str(error).strip().rpartition("\n")[2] or first_line(error)
        raise FrcnnError(f"{path}: not {kind} model as frcnn wrote it, or a damaged one ({cause})") from None
