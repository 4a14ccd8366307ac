"""Find objects in images."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

import frcnn
from frcnn.cli import arguments
from frcnn.config import PredictSettings
from frcnn.console import counted, log, progress


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or a run's folder")
    parser.add_argument("sources", metavar="SOURCE", nargs="+", help="an image or a folder of images")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help="folder for pictures (default: under runs/; none with --json)"
    )
    parser.add_argument("--save", choices=arguments.WRITABLE, help="write a labelled dataset, not pictures")
    arguments.add_settings(parser, PredictSettings)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> int:
    from frcnn.inference.pictures import save_pictures
    from frcnn.inference.sources import expand
    from frcnn.outputs import output_folder

    settings = arguments.given_settings(args, PredictSettings)
    images = list(expand(args.sources))
    detector = arguments.make_detector(args)
    done = objects = 0

    def predictions() -> "Iterator[frcnn.Detections]":
        nonlocal done, objects
        results = detector.stream(images, on_error=arguments.print_error, **settings)
        for detections in progress(results, total=len(images), desc="Predicting"):
            if args.json:
                arguments.print_json(detections.to_dict())
            done, objects = done + 1, objects + len(detections)
            yield detections

    folder = None
    if args.save:
        folder = frcnn.save_labels(predictions(), to=args.save, out=args.out or output_folder(None, "labels"))
    elif args.out or not args.json:
        folder = save_pictures(predictions(), args.out)
    else:
        for _ in predictions():
            pass
    if folder and done:
        summary = f"{counted(objects, 'object')} in {counted(done, 'image')}; the results are in {folder}"
        (log.info if args.json else print)(summary)
    return int(done < len(images))
