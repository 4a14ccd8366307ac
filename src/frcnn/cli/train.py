"""Train a detector on a dataset."""

from argparse import ArgumentParser, Namespace

from frcnn.cli import arguments
from frcnn.config import TrainOptions
from frcnn.runtime.distributed import is_main_process

EXAMPLES = [
    "frcnn train my-data --out runs/mine --time 10m",
    "frcnn train more-data --model runs/mine --epochs 20",
    "frcnn train --resume runs/mine",
]


def add_arguments(parser: ArgumentParser) -> None:
    from frcnn.weights.presets import PRESETS, default_preset

    arguments.add_data(parser, nargs="?")
    parser.add_argument("--resume", metavar="DIR", help="go on with the run in this folder")
    defaults = f"default: {default_preset('cuda')} on CUDA, else {default_preset('cpu')}"
    help = f"a preset ({', '.join(PRESETS)}), or a model file to fine-tune ({defaults})"
    parser.add_argument("--model", metavar="NAME", help=help)
    arguments.add_options(parser, TrainOptions)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    options = arguments.given_options(args, TrainOptions)
    if not args.data and not args.resume:
        arguments.Parser(prog="frcnn train").error("give DATA, or --resume DIR")
    result = arguments.make_detector(args).train(
        args.data, resume=args.resume, started=args.started, **options
    )
    if is_main_process():
        arguments.print_result(result, args)
