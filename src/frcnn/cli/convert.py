"""Write a clean copy of a dataset in another format."""

from argparse import ArgumentParser, Namespace

import frcnn
from frcnn.cli import arguments
from frcnn.config import DataOptions

EXAMPLES = ["frcnn convert my-data --to coco --out my-coco"]


def add_arguments(parser: ArgumentParser) -> None:
    from frcnn.datasets.formats import WRITERS

    arguments.add_data(parser)
    parser.add_argument("--to", choices=WRITERS, required=True, help="the format to write")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new or empty folder")
    arguments.add_options(parser, DataOptions)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    folder = frcnn.convert(args.data, to=args.to, out=args.out, **arguments.given_options(args, DataOptions))
    if args.json:
        arguments.print_json({"format": args.to, "folder": str(folder)})
    else:
        print(f"The {args.to} dataset is in {folder}")
