"""Train a detector on a dataset."""

from argparse import ArgumentParser, Namespace

from frcnn.cli import arguments
from frcnn.config import TrainSettings


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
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
    detector = arguments.make_detector(args)
    arguments.print_result(detector.train(args.data, started=args.started, **settings), args)
