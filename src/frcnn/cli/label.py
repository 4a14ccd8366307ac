"""Pick the images to label next, or the labels to check, and write them for a labelling tool."""

from argparse import ArgumentParser, Namespace

from frcnn.cli import arguments
from frcnn.config import LabelOptions

EXAMPLES = [
    "frcnn label runs/mine my-data --count 50 --to label-studio --out batch-1",
    "frcnn label runs/mine my-data --review --to cvat --out to-check",
]


def add_arguments(parser: ArgumentParser) -> None:
    from frcnn.datasets.formats import WRITERS

    arguments.add_model(parser)
    arguments.add_data(parser)
    parser.add_argument("--to", choices=WRITERS, required=True, help="the tool, or the format, to write for")
    parser.add_argument("--out", metavar="DIR", required=True, help="a new or empty folder")
    arguments.add_options(parser, LabelOptions)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    options = arguments.given_options(args, LabelOptions)
    batch = arguments.make_detector(args).label(args.data, to=args.to, out=args.out, **options)
    arguments.print_result(batch, args)
