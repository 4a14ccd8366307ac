"""Every setting, declared once. The command line, the Python API and the saved config all read this."""

import math
import re
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

from frcnn.errors import FrcnnError, did_you_mean

_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}
EXPORT_FORMATS = ("onnx", "openvino", "savedmodel")


def setting(default: Any, kind: type, help: str, metavar: str | None = None, **limits: Any) -> Any:
    """`limits` may hold `least` and `most` for a number, and `off`, a value outside them that is allowed."""
    return field(default=default, metadata={"kind": kind, "help": help, "metavar": metavar, **limits})


def _tile_setting(default: str) -> Any:
    help = f"cut images into tiles of N px; 0 resizes them whole (default: {default})"
    return setting(None, int, help, "N", least=64, most=100_000, off=0)


def seconds(duration: str | float) -> float:
    """`90`, `90s`, `10m`, `1.5h` or `1h30m`."""
    text = str(duration).lower().replace(" ", "")
    part = r"(\d+(?:\.\d+)?)(hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)"
    text += "s" if re.fullmatch(r"[\d.]+", text) else ""
    total = sum(float(amount) * _UNIT_SECONDS[unit[0]] for amount, unit in re.findall(part, text))
    if not re.fullmatch(f"({part})+", text) or not total:
        raise FrcnnError(f"time {duration!r} is not a duration such as 90s, 10m or 1h30m")
    return total


@dataclass(frozen=True)
class Settings:
    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Checks each keyword. None stands for the default."""
        declared = {entry.name: entry.metadata for entry in fields(cls)}
        for name in keywords.keys() - declared.keys():
            raise FrcnnError(f"there is no setting {name!r}{did_you_mean(name, declared)}")
        return cls(**{k: _checked(k, v, **declared[k]) for k, v in keywords.items() if v is not None})


def _checked(
    name: str,
    value: Any,
    kind: type,
    least: float = 0,
    most: float = math.inf,
    off: int | None = None,
    **_: Any,
) -> Any:
    if kind is bool and not isinstance(value, bool):
        raise FrcnnError(f"{name} must be True or False, not {value!r}")
    if kind in (int, float):
        number: Any = value if isinstance(value, Integral if kind is int else Real) else math.nan
        if not least <= number <= most and number != off:
            bounds = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
            bounds += "" if off is None else f", or {off}"
            raise FrcnnError(f"{name} must be a {'whole ' * (kind is int)}number {bounds}, not {value!r}")
    return kind(value)


@dataclass(frozen=True)
class TrainSettings(Settings):
    out: Path | None = setting(None, Path, "folder for the run (default: a new one under runs/)", "DIR")
    val: str | None = setting(None, str, "a separate validation set", "DATA")
    epochs: int | None = setting(None, int, "passes over the images (default: by their number)", "N", least=1)
    time: str | None = setting(None, str, "wall time for the whole run, such as 90s, 10m or 1h30m", "T")
    imgsz: int | None = setting(
        None, int, "long side of the network's input (default: by object size)", "N", least=64, most=8192
    )
    tile: int | None = _tile_setting("for large images with small objects")
    batch: int | None = setting(
        None, int, "images a step, over all devices (default: the preset's)", "N", least=1, most=1024
    )
    lr: float | None = setting(
        None, float, "peak learning rate (default: the preset's)", "X", least=1e-8, most=1
    )
    positive_iou: float | None = setting(
        None, float, "IoU from which an anchor is an object", "X", least=0.01, most=1
    )
    negative_iou: float | None = setting(
        None, float, "IoU below which an anchor is background", "X", least=0.01, most=1
    )
    box_weight: float | None = setting(None, float, "weight of the box losses (default: 1)", "X", most=1000)
    backbone: str | None = setting(None, str, "a timm model in place of the preset's backbone", "NAME")
    backbone_weights: Path | None = setting(
        None, Path, "the backbone's weights in a local file, in place of the download", "FILE"
    )
    pretrained: bool = setting(True, bool, "start from the backbone's ImageNet weights (default: on)")
    flip: bool = setting(True, bool, "mirror images; turn off if that changes a class (default: on)")
    compile: bool | None = setting(None, bool, "compile the step (default: on CUDA, if that pays)")
    seed: int = setting(0, int, "seed of every random choice (default: 0)", "N", most=2**32 - 1)

    def __post_init__(self) -> None:
        if self.time is not None:
            seconds(self.time)
        if self.backbone_weights and not self.pretrained:
            raise FrcnnError("backbone_weights needs pretrained, which is turned off")


@dataclass(frozen=True)
class DetectSettings(Settings):
    nms: float | None = setting(
        None, float, "overlap above which a result suppresses another (default: the model's)", "X", most=1
    )
    top: int | None = setting(
        None, int, "take this many proposals by score, without NMS", "N", least=1, most=20000
    )
    tile: int | None = _tile_setting("the model's")
    compile: bool = setting(False, bool, "compile the network, for thousands of images (default: off)")


@dataclass(frozen=True)
class ScoreSettings(Settings):
    split: str | None = setting(None, str, "train, val, test or all (default: val, if there is one)", "NAME")
    iou: float = setting(
        0.5, float, "overlap that the VOC scores require (default: 0.5)", "X", least=0.01, most=1
    )


@dataclass(frozen=True)
class ValSettings(DetectSettings, ScoreSettings):
    out: Path | None = setting(None, Path, "write a report here: scores, errors and their pictures", "DIR")
    devkit: Path | None = setting(None, Path, "also write the VOC devkit's comp4_det files here", "DIR")


@dataclass(frozen=True)
class ImportSettings(Settings):
    imgsz: int | None = setting(
        None, int, "long side that it was trained at, if not the usual", "N", least=64, most=8192
    )


@dataclass(frozen=True)
class PredictSettings(DetectSettings):
    conf: float | None = setting(None, float, "lowest score to keep (default: the model's)", "X", most=1)


@dataclass(frozen=True)
class ExportSettings(Settings):
    conf: float | None = setting(
        None, float, "lowest score that it returns (default: the model's)", "X", most=1
    )
    samples: str | None = setting(None, str, "your own images, to check the export on", "SOURCE")
    int8: bool = setting(False, bool, "8-bit layers, fitted on the samples: faster, a little less exact")


@dataclass(frozen=True)
class ServeSettings(PredictSettings):
    port: int = setting(8000, int, "0 takes any free one (default: 8000)", "N", most=65535)
    host: str = setting("127.0.0.1", str, "0.0.0.0 lets other machines in (default: 127.0.0.1)", "ADDRESS")


@dataclass(frozen=True)
class AnchorSettings(Settings):
    count: int = setting(9, int, "how many anchors (default: 9)", "N", least=1, most=100)
    imgsz: int | None = setting(
        None, int, "long side that sizes refer to (default: training's)", "N", least=64, most=8192
    )
    out: Path | None = setting(None, Path, "draw a few images' anchors and targets here", "DIR")
