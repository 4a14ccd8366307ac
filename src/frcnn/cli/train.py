"""Train a detector on a dataset."""

from argparse import ArgumentParser, Namespace

from frcnn.cli import arguments
from frcnn.config import TrainSettings


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_data(parser)
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="small (default on a CPU), base (on a GPU), or a model file to fine-tune",
    )
    arguments.add_settings(parser, TrainSettings)
    arguments.add_device(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    from frcnn.data.discovery import load_dataset
    from frcnn.training.run_folder import require_free

    settings = TrainSettings.from_keywords(arguments.given_settings(args, TrainSettings))
    require_free(settings.out)
    dataset = load_dataset(args.data, settings.val)

    from frcnn.detector import Detector

    result = Detector(args.model, args.device)._train(dataset, settings, args.started)
    arguments.print_result(result, args)
