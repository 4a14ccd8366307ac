"""Turns another program's weights into a model file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import h5py

from frcnn.config import ImportOptions, checked, lists_options
from frcnn.datasets.formats.yolo import read_class_list
from frcnn.errors import FrcnnError
from frcnn.weights.from_keras import convert_keras
from frcnn.weights.from_torchvision import convert_state, read_state
from frcnn.weights.model_file import save_model
from frcnn.weights.transfer import carry_over


@lists_options(ImportOptions)
def import_model(
    file: str | Path,
    *,
    out: str | Path,
    names: Sequence[str] | None = None,
    anchors: Any = None,
    **options: Unpack[ImportOptions],
) -> Path:
    """Reads a torchvision state dict or the Keras tutorial's `RPN.h5`, and writes a model file.

    Args:
        file: The weights to read.
        out: The new `.safetensors` file. Its path is returned.
        names: The classes in order, or a file of them.
        anchors: An `RPN.h5`'s widths and heights, if they are not the tutorial's.
    """
    source = Path(file).expanduser()
    target = Path(out).expanduser()
    chosen = checked(ImportOptions, options)
    imgsz = chosen["imgsz"]
    if not source.is_file():
        raise FrcnnError(f"{file}: no such file")
    if target.exists():
        raise FrcnnError(f"{out}: it exists already, and is kept; name a new .safetensors file")
    if h5py.is_hdf5(source):
        model = convert_keras(source, _names(names), None if anchors is None else _anchors(anchors))
    elif anchors is not None:
        raise FrcnnError(f"{file}: anchors can be given only for the Keras tutorial's RPN.h5")
    else:
        model = convert_state(read_state(source), _names(names), str(file), chosen["start"])
    if imgsz:
        model = carry_over(model, replace(model.spec, image_size=imgsz, short_side=None))
    target.parent.mkdir(parents=True, exist_ok=True)
    save_model(model, target)
    return target


def _names(given: Sequence[str] | None) -> list[str] | None:
    """A list of names; or one text, which is a file of names or names with commas between."""
    if not given:
        return None
    names = [given] if isinstance(given, str) else list(given)
    if len(names) == 1:
        names = read_class_list(names[0]) if Path(names[0]).is_file() else names[0].split(",")
    names = [name.strip().rstrip(",") for name in names]
    if twice := [name for name in names if not name or (names.count(name) > 1 and name != "N/A")]:
        raise FrcnnError(f"the class name {twice[0]!r} is empty or there twice")
    return names


def _anchors(given: Any) -> list[list[float]]:
    """Widths and heights in turn, with any brackets and separators: as typed, or pasted from code."""
    values = [float(text) for text in re.findall(r"(?<![a-wyz\d.])-?\d+\.?\d*(?:e[+-]?\d+)?", str(given))]
    if not values or len(values) % 2 or min(values) <= 0:
        raise FrcnnError("anchors must be pairs of width and height above zero, such as 45,48 48,105")
    return [values[place : place + 2] for place in range(0, len(values), 2)]
