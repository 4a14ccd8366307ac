"""Make a small labelled set, train on it, score the model and draw its predictions."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import frcnn
from frcnn.cli import arguments
from frcnn.errors import FrcnnError

EXAMPLES = ["frcnn demo --time 2m"]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, help="folder for it all (default: under runs/)")
    parser.add_argument("--time", metavar="T", default="75s", help="how long to train (default: 75s)")
    arguments.add_device(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> None:
    from frcnn.config import seconds
    from frcnn.datasets.synthetic import write_shapes
    from frcnn.inference.saving import save_images
    from frcnn.utils.outputs import output_folder
    from frcnn.utils.own_output import mark_dataset

    seconds(args.time)
    detector = frcnn.Detector("small", args.device)
    folder = output_folder(args.out, "demo")
    data = folder / "data"
    predictions = folder / "predictions"
    if data.exists():
        raise FrcnnError(f"{data}: it exists already, and is kept; choose another folder")
    write_shapes(data, {"train": 300, "val": 40, "test": 24})
    mark_dataset(data)
    trained = detector.train(data, out=folder / "run", time=args.time)
    scores = detector.val(data, split="test")
    save_images(detector.stream(data / "test"), predictions)

    places = {
        "data": str(data),
        "model": str(trained.model),
        "pictures": str(predictions),
        "report": str(trained.report),
    }
    if args.json:
        arguments.print_json({**places, "test": scores.to_dict()})
    else:
        print(f"{scores}\n")
        for name, path in places.items():
            print(f"{name + ':':<10}{path}")
        print("\nNow try your own images: frcnn train FOLDER")
