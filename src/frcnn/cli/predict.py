"""Find objects in images."""

from argparse import ArgumentParser, Namespace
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
    arguments.add_settings(parser, PredictSettings)
    arguments.add_device(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> int:
    from frcnn.inference.pictures import save_picture
    from frcnn.inference.sources import expand
    from frcnn.outputs import output_folder

    settings = arguments.given_settings(args, PredictSettings)
    images = list(expand(args.sources))
    results = frcnn.Detector(args.model, args.device).stream(
        images, on_error=arguments.print_error, **settings
    )
    folder, done, objects = None, 0, 0
    for detections in progress(results, total=len(images), desc="Predicting"):
        if args.json:
            arguments.print_json(detections.to_dict())
        if args.out or not args.json:
            folder = folder or output_folder(args.out, "predict")
            save_picture(detections, folder)
        done, objects = done + 1, objects + len(detections)
    if folder:
        summary = f"{counted(objects, 'object')} in {counted(done, 'image')}; the pictures are in {folder}"
        (log.info if args.json else print)(summary)
    return int(done < len(images))
