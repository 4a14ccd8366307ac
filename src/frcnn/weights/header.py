"""The text that describes a model, alike in a model file and in an export."""

import json
from dataclasses import asdict
from pathlib import Path

from frcnn.errors import FrcnnError, first_line
from frcnn.model.spec import ModelSpec

FORMAT_VERSION = 3  # each version so far only adds to the spec, with defaults that describe the older models
CHECKPOINT_FORMAT = "frcnn-checkpoint"


def describe(spec: ModelSpec) -> dict[str, str]:
    return {"format": "frcnn", "format_version": str(FORMAT_VERSION), "spec": json.dumps(asdict(spec))}


def require_known_version(path: Path, metadata: dict[str, str], kind: str, newest: int) -> None:
    if metadata.get("format") != kind:
        raise FrcnnError(f"{path}: this file was not written by frcnn")
    version = metadata.get("format_version")
    if version not in [str(number) for number in range(1, newest + 1)]:
        raise FrcnnError(
            f"{path}: it has format version {version}, and this frcnn reads up to {newest}; upgrade"
        )


def read_spec(path: Path, metadata: dict[str, str]) -> ModelSpec:
    if metadata.get("format") == CHECKPOINT_FORMAT:
        raise FrcnnError(
            f"{path}: a checkpoint is not a model; go on with frcnn train --resume {path.parent}"
        )
    require_known_version(path, metadata, "frcnn", FORMAT_VERSION)
    try:
        return ModelSpec(**json.loads(metadata["spec"]))
    except (KeyError, TypeError, ValueError) as error:
        raise FrcnnError(f"{path}: its description is damaged: {first_line(error)}") from None
