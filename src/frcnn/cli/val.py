"""Score a model or a COCO results file on a dataset, or compare several models."""

from argparse import ArgumentParser, Namespace
from typing import Any

import frcnn
from frcnn.cli import arguments
from frcnn.config import CompareOptions, ScoreOptions, ValOptions, declared
from frcnn.errors import FrcnnError
from frcnn.runtime.distributed import ProcessGroup

EXAMPLES = [
    "frcnn val runs/mine my-data --split test --out report",
    "frcnn val runs/mine my-data --recall 0.9 --save-model careful.safetensors",
    "frcnn val runs/old runs/new my-data",
]


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser, "; or COCO results (.json)")
    parser.add_argument("others", metavar="OTHER", nargs="*", help="more models, to compare with it")
    arguments.add_data(parser)
    arguments.add_options(parser, ValOptions)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> int:
    return arguments.on_every_device(_score, args, ValOptions)


def _score(args: Namespace, options: dict[str, Any], group: ProcessGroup) -> int:
    result: Any
    if args.others:
        _refuse_all_but(CompareOptions, options, "is for one model at a time")
        models = [args.model, *args.others]
        detectors = [
            arguments.make_detector(Namespace(**vars(args) | {"model": own}), group) for own in models
        ]
        result = frcnn.compare(detectors, args.data, **options)
    elif args.model.lower().endswith(".json"):
        if args.out:
            raise FrcnnError("--out needs a model: a results file does not say where its objects were lost")
        _refuse_all_but(ScoreOptions, options, "needs a model, and not a results file")
        result = frcnn.score_results(args.model, args.data, **options)
    else:
        result = arguments.make_detector(args, group).val(args.data, **options)
    if group.is_main:
        arguments.print_result(result, args)
    return 0


def _refuse_all_but(allowed: type, options: dict[str, Any], reason: str) -> None:
    for name in options.keys() - declared(allowed).keys():
        raise FrcnnError(f"{arguments.as_flag(name)} {reason}")
