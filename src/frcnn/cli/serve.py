"""Answer HTTP requests with a model's detections, and show a page to try it on."""

from argparse import ArgumentParser, Namespace

from frcnn.cli import arguments
from frcnn.config import ServeSettings


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_settings(parser, ServeSettings)
    arguments.add_detector(parser)


def run(args: Namespace) -> None:
    settings = arguments.given_settings(args, ServeSettings)
    arguments.make_detector(args).serve(**settings)
