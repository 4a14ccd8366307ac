"""The model file: safetensors weights, with the format version and the spec in its metadata."""

import os
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from frcnn.errors import FrcnnError, first_line
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.weights.header import describe, read_spec


def save_model(model: FasterRcnn, path: Path, spec: ModelSpec | None = None) -> None:
    """Replaces `path` in one step, so an interrupted save leaves the earlier file whole."""
    tensors = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    metadata = describe(spec or model.spec)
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
            spec = read_spec(path, file.metadata() or {})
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
