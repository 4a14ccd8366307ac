"""What the commands share: arguments made from the options, and how results and errors are printed."""

import json
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import frcnn
from frcnn.config import checked, choices, declared, suggest_option, value_type
from frcnn.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from frcnn.utils.console import print_line


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(allow_abbrev=False, **options)
        self.examples: Sequence[str] = ()

    def error(self, message: str) -> NoReturn:
        print_error(f"{message} (see {self.prog} --help)")
        sys.exit(2)

    def format_help(self) -> str:
        """An epilog would be wrapped like prose."""
        return super().format_help() + "".join(["\nexamples:\n", *(f"  {line}\n" for line in self.examples)])

    def refuse_unknown_options(self, words: Sequence[str]) -> None:
        """Before parsing, which would take such an option's value for an argument and complain of that."""
        flags = [flag for action in self._actions for flag in action.option_strings]
        names = [flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")]
        for word in words:
            if word == "--":
                return
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in flags and " " not in flag:
                hint = suggest_option(flag[2:].replace("-", "_"), names, as_flag)
                self.error(f"there is no option {flag}{hint}")


def as_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def add_options(parser: ArgumentParser, options: type) -> None:
    for name, (hint, option) in declared(options).items():
        kind = value_type(hint)
        if kind is bool:
            parser.add_argument(as_flag(name), help=option.help, action=BooleanOptionalAction)
        elif choices(kind):
            parser.add_argument(as_flag(name), help=option.help, choices=choices(kind))
        else:
            parser.add_argument(as_flag(name), help=option.help, type=kind, metavar=option.metavar)


def given_options(args: Namespace, options: type[Mapping[str, Any]]) -> dict[str, Any]:
    """Those that the user typed, as keywords. They are checked now, before torch takes its time to load."""
    given = {name: getattr(args, name) for name in declared(options) if getattr(args, name) is not None}
    checked(options, given)
    return given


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
    """The arguments that, with a model's name, make a `Detector`."""
    add_weights(parser)
    parser.add_argument(
        "--precision", choices=["auto", "float32"], help="of the layers (default: the fastest)"
    )
    add_device(parser)


def make_detector(args: Namespace, group: ProcessGroup = SINGLE_PROCESS) -> frcnn.Detector:
    detector = frcnn.Detector(args.model, args.device, weights=args.weights, precision=args.precision)
    detector.process_group = group
    return detector


def on_every_device(
    command: Callable[[Namespace, dict[str, Any], ProcessGroup], int],
    args: Namespace,
    options: type[Mapping[str, Any]],
) -> int:
    from frcnn.runtime.launch import launch

    job = partial(command, args, given_options(args, options))
    with launch(args.device, job) as group:
        return job(group)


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
