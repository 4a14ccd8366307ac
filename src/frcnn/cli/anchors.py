"""Cluster a dataset's boxes into anchors, and compare them with the standard ones."""

from argparse import ArgumentParser, Namespace

import frcnn
from frcnn.cli import arguments
from frcnn.config import AnchorOptions
from frcnn.utils.console import log

EXAMPLES = ["frcnn anchors my-data --out anchors"]


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
    arguments.add_options(parser, AnchorOptions)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    arguments.print_result(frcnn.anchors(args.data, **arguments.given_options(args, AnchorOptions)), args)
    if args.out:
        log.info(f"The images are in {args.out}")
