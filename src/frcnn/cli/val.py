"""Score a model, or a COCO results file, on a dataset."""

from argparse import ArgumentParser, Namespace
from typing import Any

import frcnn
from frcnn.cli import arguments
from frcnn.config import ValOptions
from frcnn.errors import FrcnnError
from frcnn.runtime.distributed import ProcessGroup

EXAMPLES = ["frcnn val runs/mine my-data --split test --out report"]


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser, "; or COCO results (.json)")
    arguments.add_data(parser)
    arguments.add_options(parser, ValOptions)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> int:
    return arguments.on_every_device(_score, args, ValOptions)


def _score(args: Namespace, options: dict[str, Any], group: ProcessGroup) -> int:
    if args.model.lower().endswith(".json"):
        if args.out:
            raise FrcnnError("--out needs a model: a results file does not say where its objects were lost")
        scores = frcnn.score_results(args.model, args.data, **options)
    else:
        scores = arguments.make_detector(args, group).val(args.data, **options)
    if group.is_main:
        arguments.print_result(scores, args)
    return 0
