"""The model file: safetensors weights, with the format version and the spec in its metadata."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from frcnn.errors import FrcnnError, first_line
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec

FORMAT_VERSION = 2  # each version so far only adds to the spec, with defaults that describe the older models


def save_model(model: FasterRcnn, path: Path, spec: ModelSpec | None = None) -> None:
    """Replaces `path` in one step, so an interrupted save leaves the earlier file whole."""
    tensors = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    metadata = {
        "format": "frcnn",
        "format_version": str(FORMAT_VERSION),
        "spec": json.dumps(asdict(spec or model.spec)),
    }
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(save(tensors, metadata))
        os.replace(partial, path)
    except OSError as error:
        raise FrcnnError(f"{path}: cannot save the model: {first_line(error)}") from error
    finally:
        partial.unlink(missing_ok=True)


def load_model(path: Path) -> FasterRcnn:
    try:
        with safe_open(path, "pt") as file:
            spec = _read_spec(path, file.metadata() or {})
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise FrcnnError(
            f"{path}: not a safetensors model file, or a damaged one ({first_line(error)})"
        ) from None
    try:
        model = FasterRcnn(spec)
        model.load_state_dict(tensors)
    except (FrcnnError, RuntimeError, TypeError, ValueError, LookupError) as error:
        raise FrcnnError(
            f"{path}: the weights do not fit the model it describes: {first_line(error)}"
        ) from error
    return model.eval()


def _read_spec(path: Path, metadata: dict[str, str]) -> ModelSpec:
    if metadata.get("format") != "frcnn":
        raise FrcnnError(f"{path}: this safetensors file was not written by frcnn")
    if (version := metadata.get("format_version")) not in [str(n + 1) for n in range(FORMAT_VERSION)]:
        raise FrcnnError(
            f"{path}: it has format version {version}, and this frcnn reads up to {FORMAT_VERSION}; upgrade"
        )
    try:
        return ModelSpec(**json.loads(metadata["spec"]))
    except (KeyError, TypeError, ValueError) as error:
        raise FrcnnError(f"{path}: its description is damaged: {first_line(error)}") from None
