"""Find objects in images, in videos or from a camera."""

from argparse import ArgumentParser, Namespace
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import frcnn
from frcnn.cli import arguments
from frcnn.config import PredictSettings
from frcnn.console import counted, log, progress
from frcnn.errors import FrcnnError
from frcnn.team.members import current_team


def add_arguments(parser: ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="an image, a video, a folder, a pattern such as 'in/*.jpg', or camera",
    )
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help="folder for pictures (default: under runs/; none with --json)"
    )
    parser.add_argument("--save", choices=arguments.WRITABLE, help="write a labelled dataset, not pictures")
    arguments.add_settings(parser, PredictSettings)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> int:
    arguments.given_settings(args, PredictSettings)
    return arguments.on_every_device(_predict, args)


def _predict(args: Namespace) -> int:
    from frcnn.inference import sources
    from frcnn.inference.pictures import save_pictures
    from frcnn.outputs import output_folder

    settings = arguments.given_settings(args, PredictSettings)
    team = current_team.get()
    named = team.from_leader(list(sources.expand(args.sources)) if team.leads else None)
    live = any(map(sources.is_camera, named))
    if (args.save or team.size > 1) and (live or any(map(sources.is_video, named))):
        what = "--save writes labels" if args.save else "several processes share the work"
        raise FrcnnError(f"{what} for images, and not for a video or a camera")
    total, detector = sources.count_images(named), arguments.make_detector(args)
    if not team.leads:
        deque(detector.stream(named, on_error=lambda _: None, **settings), maxlen=0)
        return 0
    done = objects = failed = 0

    def report(error: FrcnnError) -> None:
        nonlocal failed
        failed += 1
        arguments.print_error(error)

    def predictions() -> "Iterator[frcnn.Detections]":
        nonlocal done, objects
        results = detector.stream(named, on_error=report, **settings)
        with suppress(KeyboardInterrupt) if live else nullcontext():  # that is how a camera's stream ends
            for detections in progress(results, total=total, desc="Predicting"):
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
    return int(failed > 0)
