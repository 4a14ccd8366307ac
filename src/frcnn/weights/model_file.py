"""The model file: safetensors weights, with the format version and the spec in its metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from frcnn.errors import FrcnnError, first_line
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.spec import ModelSpec
from frcnn.utils.outputs import replacing
from frcnn.weights.header import describe, read_spec

Tensors = dict[str, Tensor]


def save_model(model: FasterRcnn, path: Path, spec: ModelSpec | None = None, **notes: str) -> None:
    """An interrupted save leaves the earlier file whole."""
    try:
        with replacing(path) as staged:
            staged.write_bytes(save(host_copies(model.state_dict()), describe(spec or model.spec) | notes))
    except OSError as error:
        raise FrcnnError(f"{path}: cannot save the model: {first_line(error)}") from error


def load_model(path: Path) -> FasterRcnn:
    with opened_tensors(path, "model file") as file:
        spec = read_spec(path, file.metadata() or {})
        tensors = all_tensors(file)
    return build_model(spec, tensors, path)


def build_model(spec: ModelSpec, tensors: Tensors, path: Path) -> FasterRcnn:
    try:
        model = FasterRcnn(spec)
        model.load_state_dict(tensors)
    except (FrcnnError, RuntimeError, TypeError, ValueError, LookupError) as error:
        raise FrcnnError(
            f"{path}: the weights do not fit the model it describes: {first_line(error)}"
        ) from error
    return model.eval()


@contextmanager
def opened_tensors(path: Path, kind: str) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        raise FrcnnError(
            f"{path}: not a safetensors {kind}, or a damaged one ({first_line(error)})"
        ) from None


def all_tensors(file: Any) -> Tensors:
    return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def host_copies(tensors: Tensors) -> Tensors:
    return {
        name: t.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()
    }


def with_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}.{name}": value for name, value in tensors.items()}


def without_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {
        name[len(prefix) + 1 :]: value for name, value in tensors.items() if name.startswith(f"{prefix}.")
    }
