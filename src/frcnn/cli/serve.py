"""Answer HTTP requests with a model's detections, and show a page to try it on."""

from argparse import ArgumentParser, Namespace

from frcnn.cli import arguments
from frcnn.config import ServeOptions

EXAMPLES = ["frcnn serve runs/mine --port 8000"]


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_options(parser, ServeOptions)
    arguments.add_detector(parser)


def run(args: Namespace) -> None:
    options = arguments.given_options(args, ServeOptions)
    arguments.make_detector(args).serve(**options)
