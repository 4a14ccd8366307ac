"""Every option, declared once. The command line, the Python keywords and `config.json` all come from here."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from textwrap import fill
from typing import Annotated, Any, Literal, TypedDict, cast, get_args, get_origin

from frcnn.errors import FrcnnError

Unlabelled = Literal["skip", "background"]
Conf = str | float | Mapping[str, float]  # `0.4`, `a=0.1,b=0.6` or `0.4,a=0.1`
Names = str | Sequence[str]  # `a,b`

ALL_CLASSES = ""  # the key of a threshold without a name

EXPORT_FORMATS = ("onnx", "openvino", "savedmodel")
_SMALLEST_SIDE = 64
_LARGEST_SIDE = 8192
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}

# What other tools call an option, so that the error can name the right one.
_OTHER_NAMES = {
    "backbone": ("arch", "encoder"),
    "batch": ("batch_size", "bs"),
    "colour": ("color", "hsv_v", "hsv_s"),
    "rotate": ("degrees", "rotation"),
    "vflip": ("flipud",),
    "conf": ("confidence", "threshold", "conf_thres", "score_thresh", "score_threshold", "min_score"),
    "device": ("gpu", "gpus", "devices"),
    "flip": ("fliplr", "hflip"),
    "imgsz": ("img", "img_size", "image_size", "size", "resolution"),
    "lr": ("lr0", "learning_rate"),
    "nms": ("iou", "iou_thres", "iou_threshold", "nms_iou", "nms_thresh"),
    "out": ("output", "output_dir", "project", "name", "save_dir"),
    "to": ("format",),
}


@dataclass(frozen=True)
class Option:
    """Annotates a keyword's type. A value is converted to the first member of that type."""

    help: str
    metavar: str | None = None
    default: Any = None
    least: float = 0
    most: float = math.inf
    off: int | None = None  # a value outside those limits that is allowed
    convert: Callable[[Any], Any] | None = None  # in place of the type, for a value with a syntax of its own


def by_class(conf: Conf | None) -> dict[str, float]:
    if conf is None:
        return {}
    pairs: list[tuple[Any, Any]] = list(conf.items()) if isinstance(conf, Mapping) else [(ALL_CLASSES, conf)]
    if isinstance(conf, str):
        with suppress(ValueError):
            entries = (entry.rpartition("=") for entry in conf.split(","))
            pairs = [(name.strip(), float(number)) for name, _, number in entries]
    if len(dict(pairs)) < len(pairs):  # as a decimal comma gives
        raise FrcnnError(f"conf {conf!r} gives a class two thresholds; write decimals with a point")
    for name, value in pairs:
        if not isinstance(name, str) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise FrcnnError(f"conf must be a number from 0 to 1, or like cat=0.3,dog=0.6; not {conf!r}")
    return {name: float(value) for name, value in pairs}


def listed(names: Names | None) -> list[str]:
    entries = names.split(",") if isinstance(names, str) else names
    if entries is None:
        return []
    if (
        not isinstance(entries, Sequence)
        or not entries
        or not all(isinstance(n, str) and n.strip() for n in entries)
    ):
        raise FrcnnError(f"classes must be names, such as cat,dog; not {names!r}")
    return [name.strip() for name in entries]


def _tile(default: str) -> Option:
    help = f"cut images into tiles of N px; 0 resizes them whole (default: {default})"
    return Option(help, "N", least=64, most=100_000, off=0)


def _image_size(help: str) -> Option:
    return Option(help, "N", least=_SMALLEST_SIDE, most=_LARGEST_SIDE)


class DataOptions(TypedDict, total=False):
    unlabelled: Annotated[
        Unlabelled | None, Option("what images without a label file are (default: skip, if they are many)")
    ]


class SizeOptions(TypedDict, total=False):
    """Training's choices that decide how large the network sees the objects."""

    imgsz: Annotated[int | None, _image_size("long side of the network's input (default: by object size)")]
    tile: Annotated[int | None, _tile("for large images with small objects")]


class AugmentOptions(TypedDict, total=False):
    flip: Annotated[
        bool, Option("mirror images; turn off if that changes a class (default: on)", default=True)
    ]
    overhead: Annotated[
        bool,
        Option(
            "the images have no up (microscope, aerial, surfaces): vflip and quarter turns", default=False
        ),
    ]
    vflip: Annotated[bool | None, Option("flip images upside down (default: off)")]
    quarter_turns: Annotated[bool | None, Option("turn images by multiples of 90 degrees (default: off)")]
    rotate: Annotated[float | None, Option("rotate by up to this many degrees (default: 0)", "X", most=45)]
    scale: Annotated[
        float | None, Option("enlarge or shrink by up to this factor (default: 1.3)", "X", least=1, most=4)
    ]
    colour: Annotated[
        float | None,
        Option("change brightness, contrast and saturation by this share (default: 0.2)", "X", most=1),
    ]
    mosaic: Annotated[
        float | None, Option("share of images that are mosaics (default: by object size)", "X", most=1)
    ]


class TrainOptions(DataOptions, SizeOptions, AugmentOptions, total=False):
    out: Annotated[Path | str | None, Option("folder for the run (default: a new one under runs/)", "DIR")]
    classes: Annotated[
        Names | None,
        Option("train only these: a,b. new=a+b merges two, and new=* all others", "NAMES", convert=listed),
    ]
    val: Annotated[str | Path | None, Option("a separate validation set", "DATA")]
    epochs: Annotated[int | None, Option("passes over the images (default: by their number)", "N", least=1)]
    time: Annotated[str | float | None, Option("wall time for the whole run, such as 90s, 10m or 1h30m", "T")]
    patience: Annotated[int | None, Option("stop after this many epochs without a better AP", "N", least=1)]
    batch: Annotated[
        int | None, Option("batch size, over all devices (default: the preset's)", "N", least=1, most=1024)
    ]
    lr: Annotated[float | None, Option("peak learning rate (default: the preset's)", "X", least=1e-8, most=1)]
    positive_iou: Annotated[
        float | None, Option("IoU from which an anchor is an object", "X", least=0.01, most=1)
    ]
    negative_iou: Annotated[
        float | None, Option("IoU below which an anchor is background", "X", least=0.01, most=1)
    ]
    box_weight: Annotated[float | None, Option("weight of the box losses (default: 1)", "X", most=1000)]
    backbone: Annotated[str | None, Option("a timm model in place of the preset's backbone", "NAME")]
    backbone_weights: Annotated[
        Path | str | None, Option("the backbone's weights in a local file, in place of the download", "FILE")
    ]
    pretrained: Annotated[
        bool, Option("start from the backbone's ImageNet weights (default: on)", default=True)
    ]
    compile: Annotated[bool | None, Option("use torch.compile (default: on CUDA, in a long run)")]
    seed: Annotated[int, Option("seed of every random choice (default: 0)", "N", default=0, most=2**32 - 1)]


class DetectOptions(TypedDict, total=False):
    nms: Annotated[
        float | None,
        Option("IoU above which a detection suppresses another (default: the model's)", "X", most=1),
    ]
    top: Annotated[
        int | None, Option("take this many proposals by score, without NMS", "N", least=1, most=20000)
    ]
    tile: Annotated[int | None, _tile("the model's")]
    compile: Annotated[
        bool, Option("use torch.compile, for thousands of images (default: off)", default=False)
    ]


class ScoreOptions(DataOptions, total=False):
    split: Annotated[
        str | None,
        Option("train, val, test or all (default: val, without images that were trained on)", "NAME"),
    ]
    iou: Annotated[
        float, Option("IoU that the VOC scores require (default: 0.5)", "X", default=0.5, least=0.01, most=1)
    ]


class ThresholdOptions(TypedDict, total=False):
    conf: Annotated[
        Conf | None,
        Option("lowest score to keep: 0.4, or cat=0.1,dog=0.6 (default: the model's)", "X", convert=by_class),
    ]


class ClassOptions(TypedDict, total=False):
    classes: Annotated[Names | None, Option("only these classes: cat,dog", "NAMES", convert=listed)]


class CompareOptions(ScoreOptions, ThresholdOptions, ClassOptions, DetectOptions, total=False):
    recall: Annotated[
        float | None, Option("find each class's threshold for this recall", "X", least=0.01, most=1)
    ]
    precision_at: Annotated[
        float | None, Option("find each class's threshold for this precision", "X", least=0.01, most=1)
    ]


class ValOptions(CompareOptions, total=False):
    save_model: Annotated[
        Path | str | None, Option("write a copy of the model with these thresholds", "FILE")
    ]
    out: Annotated[Path | str | None, Option("write a report here: scores, errors and their images", "DIR")]
    devkit: Annotated[Path | str | None, Option("also write the VOC devkit's comp4_det files here", "DIR")]


class ImageOptions(ThresholdOptions, ClassOptions, DetectOptions, total=False):
    pass


class PredictOptions(ImageOptions, total=False):
    track: Annotated[bool, Option("give each object of a video an id, and count objects", default=False)]
    stride: Annotated[int, Option("take every Nth frame of a video (default: 1)", "N", default=1, least=1)]


class LabelOptions(ThresholdOptions, total=False):
    count: Annotated[int, Option("how many images (default: 50)", "N", default=50, least=1)]
    review: Annotated[
        bool, Option("pick labelled images whose labels look wrong, not unlabelled ones", default=False)
    ]


class ServeOptions(ImageOptions, total=False):
    port: Annotated[int, Option("0 takes any free one (default: 8000)", "N", default=8000, most=65535)]
    host: Annotated[
        str, Option("0.0.0.0 lets other machines in (default: 127.0.0.1)", "ADDRESS", default="127.0.0.1")
    ]
    allow_host: Annotated[str | None, Option("other host names to answer, as behind a proxy: a,b", "NAMES")]


def _width_and_height(size: Any) -> tuple[int, int]:
    """`640,480`, `640x480`, a pair, or one number for both."""
    words = size if isinstance(size, tuple | list) else re.split("[,x]", str(size).lower())
    sides = [int(word) if re.fullmatch(r" *\d{1,4} *", str(word)) else 0 for word in words]
    if len(sides) not in (1, 2) or not all(_SMALLEST_SIDE <= side <= _LARGEST_SIDE for side in sides):
        raise FrcnnError(
            f"imgsz must be a width and a height from {_SMALLEST_SIDE} to {_LARGEST_SIDE}, "
            f"such as 640,480; not {size!r}"
        )
    return sides[0], sides[-1]


class ExportOptions(ThresholdOptions, total=False):
    batch: Annotated[
        int | None,
        Option(
            "fix the shapes, for TensorRT, Triton and OpenCV: so many images a call", "N", least=1, most=64
        ),
    ]
    imgsz: Annotated[
        str | int | tuple[int, int] | None,
        Option("fix the shapes: this input size (default: the model's)", "W,H", convert=_width_and_height),
    ]
    samples: Annotated[
        str | Path | None, Option("images to check and calibrate on (default: from the run)", "SOURCE")
    ]
    int8: Annotated[
        bool, Option("quantize, calibrating on the samples: faster, a little less exact", default=False)
    ]


class ImportOptions(TypedDict, total=False):
    imgsz: Annotated[int | None, _image_size("long side that it was trained at, if not the usual")]
    start: Annotated[
        Literal["coco", "imagenet"] | None,
        Option("the weights that a resnet50-fpn's training began from (default: judged by its head)"),
    ]


class AnchorOptions(DataOptions, SizeOptions, total=False):
    model: Annotated[str | None, Option("the preset to describe (default: as for train)", "NAME")]
    count: Annotated[int, Option("how many anchors (default: 9)", "N", default=9, least=1, most=100)]
    out: Annotated[Path | str | None, Option("draw a few images' anchors and targets here", "DIR")]


def declared(options: type) -> dict[str, tuple[Any, Option]]:
    """Each keyword's type and description."""
    return {name: get_args(hint) for name, hint in options.__annotations__.items()}


def value_type(hint: Any) -> type:
    """`int` for `int | None`."""
    return next(iter(get_args(hint)), hint)


def choices(kind: Any) -> tuple[str, ...]:
    """The words that a `Literal` allows. For any other type, none."""
    return get_args(kind) if get_origin(kind) is Literal else ()


def checked[Options: Mapping[str, Any]](options: type[Options], keywords: Mapping[str, Any]) -> Options:
    """The keywords, checked and converted, with a default for each one that is None or left out."""
    known = declared(options)
    for name in keywords:
        if name not in known:
            raise FrcnnError(f"there is no option {name!r}{suggest_option(name, list(known))}")
    values = {}
    for name, (hint, option) in known.items():
        value = keywords.get(name)
        values[name] = option.default if value is None else _converted(name, value, value_type(hint), option)
    if values.get("time") is not None:
        seconds(values["time"])
    if values.get("backbone_weights") and not values["pretrained"]:
        raise FrcnnError("backbone_weights needs pretrained, which is turned off")
    if values.get("recall") and values.get("precision_at"):
        raise FrcnnError("give recall or precision_at, and not both: one decides the other")
    return cast(Options, values)


def _converted(name: str, value: Any, kind: type, option: Option) -> Any:
    if option.convert:
        return option.convert(value)
    if allowed := choices(kind):
        if value not in allowed:
            raise FrcnnError(f"{name} must be {' or '.join(allowed)}, not {value!r}")
        return value
    if kind is bool and not isinstance(value, bool):
        raise FrcnnError(f"{name} must be True or False, not {value!r}")
    if kind in (int, float):
        accepted, noun = (Integral, "whole number") if kind is int else (Real, "number")
        number: Any = value if isinstance(value, accepted) else math.nan
        if not option.least <= number <= option.most and number != option.off:
            raise FrcnnError(f"{name} must be a {noun} {_limits(option)}, not {value!r}")
    return kind(value)


def _limits(option: Option) -> str:
    if option.most == math.inf:
        return f"of at least {option.least}"
    other = "" if option.off is None else f", or {option.off}"
    return f"from {option.least} to {option.most}{other}"


def suggest_option(word: str, names: list[str], spelled: Callable[[str], str] = repr) -> str:
    """A suggestion to append to a message, or nothing. `spelled` gives a name as the user would type it."""
    meanings = {other: name for name in names for other in (name, *_OTHER_NAMES.get(name, ()))}
    close = get_close_matches(word, meanings, n=1, cutoff=0.7)
    return f" (did you mean {spelled(meanings[close[0]])}?)" if close else ""


def lists_options[Function: Callable[..., Any]](options: type) -> Callable[[Function], Function]:
    """Spells a function's `**options` out in its signature and its docstring, for `help()` and notebooks."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        parameters = [own for own in signature.parameters.values() if own.kind is not own.VAR_KEYWORD]
        lines = [inspect.cleandoc(function.__doc__ or ""), "", "Options:"]
        for name, (hint, option) in declared(options).items():
            keyword = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, keyword, default=option.default, annotation=hint))
            lines.append(
                fill(f"{name}: {option.help}", 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
            )
        function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        function.__doc__ = "\n".join(lines)
        return function

    return decorate


def seconds(duration: str | float) -> float:
    """`90`, `90s`, `10m`, `1.5h` or `1h30m`."""
    text = str(duration).lower().replace(" ", "")
    if re.fullmatch(r"[\d.]+", text):
        text += "s"
    part = r"(\d+(?:\.\d+)?)(hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s)"
    total = sum(float(amount) * _UNIT_SECONDS[unit[0]] for amount, unit in re.findall(part, text))
    if not re.fullmatch(f"({part})+", text) or not total:
        raise FrcnnError(f"time {duration!r} is not a duration such as 90s, 10m or 1h30m")
    return total
