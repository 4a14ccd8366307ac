"""The command line. A command is a module with `EXAMPLES`, `add_arguments` and `run`.

Only `run` may load torch.
"""

import io
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from time import monotonic
from typing import NoReturn

from frcnn import __version__
from frcnn.cli import anchors, check, convert, demo, export, import_model, label, predict, serve, train, val
from frcnn.cli.arguments import Parser, print_error
from frcnn.errors import FrcnnError, first_line
from frcnn.utils.exiting import run_and_exit
from frcnn.utils.provenance import typed_command

_COMMANDS = {
    "train": train,
    "val": val,
    "predict": predict,
    "label": label,
    "export": export,
    "serve": serve,
    "check": check,
    "anchors": anchors,
    "convert": convert,
    "import": import_model,
    "demo": demo,
}


def program() -> NoReturn:
    run_and_exit(main)


def main(argv: Sequence[str] | None = None) -> int:
    started = monotonic()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name must not crash a narrow console
    words = sys.argv[1:] if argv is None else list(argv)
    args = _parse(words)
    args.started = started
    typed = typed_command.set(shlex.join(["frcnn", *words]))
    try:
        return _COMMANDS[args.command].run(args) or 0
    except FrcnnError as error:
        print_error(error)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print_error(f"{error.filename}: {first_line(error)}" if error.filename else error)
    except KeyboardInterrupt:
        print_error("interrupted")
        return 130
    finally:
        typed_command.reset(typed)
    return 1


def _parse(words: list[str]) -> Namespace:
    parser = Parser(
        prog="frcnn", description="Train, score and run a Faster R-CNN on your own labelled images."
    )
    parser.examples = [module.EXAMPLES[0] for module in (demo, check, train, predict)]
    parser.add_argument("--version", action="version", version=f"frcnn {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        if words[:1] == [name]:  # listing the presets or formats loads NumPy, which `frcnn --help` is spared
            command.examples = module.EXAMPLES
            module.add_arguments(command)
            command.refuse_unknown_options(words[1:])
            if name == "val":  # or an option between MODEL and DATA would end its list of models
                return command.parse_intermixed_args(words[1:], Namespace(command=name))
    return parser.parse_args(words)
