"""Train a detector on a dataset."""

from argparse import ArgumentParser, Namespace

from frcnn.cli import arguments
from frcnn.config import TrainSettings
from frcnn.team.members import prints


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_data(parser, nargs="?")
    parser.add_argument("--resume", metavar="DIR", help="go on with the run in this folder")
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="small (default on a CPU), base (on a GPU), vgg16, rpn-vgg16, resnet50-fpn, resnet50-fpn-v2, "
        "mobilenet-fpn, or a model file to fine-tune",
    )
    arguments.add_settings(parser, TrainSettings)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    settings = arguments.given_settings(args, TrainSettings)
    if not args.data and not args.resume:
        arguments.Parser(prog="frcnn train").error("give DATA, or --resume DIR")
    result = arguments.make_detector(args).train(
        args.data, resume=args.resume, started=args.started, **settings
    )
    if prints():
        arguments.print_result(result, args)
