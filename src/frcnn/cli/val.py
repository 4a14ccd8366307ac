"""Score a model, or a COCO results file, on a dataset."""

from argparse import ArgumentParser, Namespace

import frcnn
from frcnn.cli import arguments
from frcnn.config import ValSettings
from frcnn.errors import FrcnnError
from frcnn.team.members import prints


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser, "; or COCO results (.json)")
    arguments.add_data(parser)
    arguments.add_settings(parser, ValSettings)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> int:
    arguments.given_settings(args, ValSettings)
    return arguments.on_every_device(_score, args)


def _score(args: Namespace) -> int:
    settings = arguments.given_settings(args, ValSettings)
    if args.model.lower().endswith(".json"):
        if args.out:
            raise FrcnnError("--out needs a model: a results file does not say where its objects were lost")
        given = {name: value for name, value in settings.items() if value is not None}
        scores = frcnn.score_results(args.model, args.data, **given)
    else:
        scores = arguments.make_detector(args).val(args.data, **settings)
    if prints():
        arguments.print_result(scores, args)
    return 0
