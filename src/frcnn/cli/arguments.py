"""What the commands share: options made from the settings, and how results and errors are printed."""

import json
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, NoReturn

import frcnn
from frcnn.config import Settings
from frcnn.console import print_line

WRITABLE = ("coco", "yolo", "voc")


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        print_error(f"{message} (see {self.prog} --help)")
        sys.exit(2)


def add_settings(parser: ArgumentParser, settings: type[Settings]) -> None:
    for entry in fields(settings):
        kind, metavar = entry.metadata["kind"], entry.metadata["metavar"]
        how: Any = {"action": BooleanOptionalAction} if kind is bool else {"type": kind, "metavar": metavar}
        parser.add_argument(f"--{entry.name.replace('_', '-')}", help=entry.metadata["help"], **how)


def given_settings(args: Namespace, settings: type[Settings]) -> dict[str, Any]:
    """The options as keywords, checked now so that a mistake does not wait for torch to load."""
    keywords = {entry.name: getattr(args, entry.name) for entry in fields(settings)}
    settings.from_keywords(keywords)
    return keywords


def add_data(parser: ArgumentParser, **options: Any) -> None:
    help = "a dataset's folder, zip, data.yaml or label file; A+B joins two"
    parser.add_argument("data", metavar="DATA", help=help, **options)


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", metavar="D", help="cpu, cuda, mps, a GPU's number, or several: 0,1 (default: cuda or cpu)"
    )


def add_model(parser: ArgumentParser, more: str = "") -> None:
    help = f"a model file, a run's folder, or an ONNX or OpenVINO export{more}"
    parser.add_argument("model", metavar="MODEL", help=help)


def add_weights(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--weights", choices=["coco"], help="torchvision's COCO weights, for its three presets"
    )


def add_detector(parser: ArgumentParser) -> None:
    """The options that, with a model's name, make a `Detector`."""
    add_weights(parser)
    parser.add_argument(
        "--precision", choices=["auto", "float32"], help="of the layers (default: the fastest)"
    )
    add_device(parser)


def make_detector(args: Namespace) -> "frcnn.Detector":
    return frcnn.Detector(args.model, args.device, weights=args.weights, precision=args.precision)


def on_every_device(command: Callable[[Namespace], int], args: Namespace) -> int:
    from frcnn.team.joining import together

    with together(args.device, partial(command, args)):
        return command(args)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print JSON, and nothing else, on standard output"
    )


def print_result(result: Any, args: Namespace) -> None:
    if args.json:
        print_json(result.to_dict())
    else:
        print(result)


def print_json(content: Any) -> None:
    print_line(json.dumps(content, allow_nan=False), sys.stdout)


def print_error(error: object) -> None:
    print_line(f"frcnn: error: {' '.join(str(error).splitlines())}", sys.stderr)
