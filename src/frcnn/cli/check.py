"""Say what a dataset holds, and what is wrong with it."""

from argparse import ArgumentParser, Namespace

import frcnn
from frcnn.cli import arguments
from frcnn.config import DataOptions
from frcnn.utils.console import log

EXAMPLES = ["frcnn check my-data", "frcnn check export.zip --out samples"]


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
    parser.add_argument("--val", metavar="DATA", help="a separate validation set")
    parser.add_argument("--out", metavar="DIR", help="draw labelled samples, class counts and box sizes here")
    arguments.add_options(parser, DataOptions)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    findings = frcnn.check(
        args.data, val=args.val, out=args.out, **arguments.given_options(args, DataOptions)
    )
    arguments.print_result(findings, args)
    findings.dataset.require_usable()
    if args.out:
        log.info(f"The images are in {args.out}")
