"""Cluster a dataset's boxes into anchors, and compare them with the standard ones."""

from argparse import ArgumentParser, Namespace

import frcnn
from frcnn.cli import arguments
from frcnn.config import AnchorSettings
from frcnn.console import log


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
    arguments.add_settings(parser, AnchorSettings)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    arguments.print_result(frcnn.anchors(args.data, **arguments.given_settings(args, AnchorSettings)), args)
    if args.out:
        log.info(f"The pictures are in {args.out}")
