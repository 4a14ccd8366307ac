"""Find objects in images, in videos or from a camera."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import frcnn
from frcnn.cli import arguments
from frcnn.config import PredictOptions
from frcnn.errors import FrcnnError
from frcnn.runtime.distributed import ProcessGroup
from frcnn.utils.console import counted, log, progress

EXAMPLES = [
    "frcnn predict runs/mine photos --out drawn",
    "frcnn predict runs/mine clip.mp4 --conf 0.4 --json",
]


def add_arguments(parser: ArgumentParser) -> None:
    from frcnn.datasets.formats import WRITERS

    arguments.add_model(parser)
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="an image, a video, a folder, a pattern such as 'in/*.jpg', or camera",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="folder for the results (default: under runs/; none with --json)",
    )
    parser.add_argument("--save", choices=WRITERS, help="write a labelled dataset, not drawn images")
    arguments.add_options(parser, PredictOptions)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> int:
    return arguments.on_every_device(_predict, args, PredictOptions)


def _predict(args: Namespace, options: dict[str, Any], group: ProcessGroup) -> int:
    from frcnn.inference import sources
    from frcnn.inference.saving import save_images
    from frcnn.utils.outputs import output_folder

    named = group.broadcast(list(sources.expand(args.sources)) if group.is_main else None)
    live = any(map(sources.is_camera, named))
    if (args.save or group.world_size > 1) and (live or any(map(sources.is_video, named))):
        what = "--save writes labels" if args.save else "several processes share the work"
        raise FrcnnError(f"{what} for images, and not for a video or a camera")
    total = sources.count_images(named)
    detector = arguments.make_detector(args, group)
    if not group.is_main:
        for _ in detector.stream(named, on_error=lambda _: None, **options):
            pass  # the main process gets these results too
        return 0
    done = objects = failed = 0

    def report(error: FrcnnError) -> None:
        nonlocal failed
        failed += 1
        arguments.print_error(error)

    def predictions() -> "Iterator[frcnn.Detections]":
        nonlocal done, objects
        results = detector.stream(named, on_error=report, **options)
        with suppress(KeyboardInterrupt) if live else nullcontext():  # that is how a camera's stream ends
            for detections in progress(results, total=total, desc="Predicting"):
                if args.json:
                    arguments.print_json(detections.to_dict())
                done = done + 1
                objects = objects + len(detections)
                yield detections

    folder = None
    if args.save:
        folder = frcnn.save_labels(predictions(), to=args.save, out=args.out or output_folder(None, "labels"))
    elif args.out or not args.json:
        folder = save_images(predictions(), args.out)
    else:
        for _ in predictions():
            pass
    if folder and done:
        summary = f"{counted(objects, 'object')} in {counted(done, 'image')}; the results are in {folder}"
        if args.json:
            log.info(summary)
        else:
            print(summary)
    return int(failed > 0)
