"""Find objects in images, in videos or from a camera or a stream."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import frcnn
from frcnn.cli import arguments
from frcnn.config import PredictOptions, listed
from frcnn.errors import FrcnnError
from frcnn.runtime.distributed import ProcessGroup
from frcnn.utils.console import counted, log, progress

EXAMPLES = [
    "frcnn predict runs/mine photos --out drawn",
    "frcnn predict runs/mine clip.mp4 --conf 0.4 --json",
    "frcnn predict runs/mine photos --conf scratch=0.1,patch=0.6 --csv counts.csv",
    "frcnn predict runs/mine street.mp4 --track --classes car,bus",
]


def add_arguments(parser: ArgumentParser) -> None:
    from frcnn.datasets.formats import WRITERS

    arguments.add_model(parser)
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="an image, a video, a folder, a pattern such as 'in/*.jpg', camera, or an RTSP or HTTP address",
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        type=Path,
        help="folder for the results (default: under runs/; none with --json or --csv)",
    )
    parser.add_argument(
        "--save",
        choices=[*WRITERS, "crops"],
        help="write a labelled dataset or the objects, not drawn images",
    )
    parser.add_argument(
        "--csv", metavar="FILE", type=Path, help="write a row of counts for each image or frame"
    )
    arguments.add_options(parser, PredictOptions)
    arguments.add_detector(parser)
    arguments.add_json(parser)


def run(args: Namespace) -> int:
    return arguments.on_every_device(_predict, args, PredictOptions)


def _predict(args: Namespace, options: dict[str, Any], group: ProcessGroup) -> int:
    from frcnn.inference import counts_file, sources
    from frcnn.utils.outputs import require_new

    named = group.broadcast(list(sources.expand(args.sources)) if group.is_main else None)
    live = any(map(sources.is_live, named))
    if group.world_size > 1 and (live or args.track or any(map(sources.is_video, named))):
        raise FrcnnError("several processes share the work for images, and not for a video or a camera")
    if args.csv and group.is_main:
        require_new(args.csv)
    total = sources.count_images(named, args.stride or 1)
    detector = arguments.make_detector(args, group)
    if not group.is_main:
        for _ in detector.stream(named, on_error=lambda _: None, **options):
            pass  # the main process gets these results too
        return 0
    summary = _Summary()
    results = detector.stream(named, on_error=summary.add_error, **options)

    def predictions() -> Iterator[frcnn.Detections]:
        with suppress(KeyboardInterrupt) if live else nullcontext():  # that is how a camera's stream ends
            for found in progress(results, total=total, desc="Predicting"):
                if args.json:
                    arguments.print_json(found.to_dict())
                summary.add(found)
                yield found

    counted_classes = [name for name in detector.classes if name in listed(args.classes)]
    folder = _save(
        counts_file.counting(predictions(), args.csv, counted_classes) if args.csv else predictions(), args
    )
    places = " and ".join(str(place) for place in (folder, args.csv) if place)
    if summary.images and (places or args.track):
        text = f"{summary}; the results are in {places}" if places else str(summary)
        if args.json:
            log.info(text)
        else:
            print(text)
    return int(summary.failed)


def _save(predictions: Iterator[frcnn.Detections], args: Namespace) -> Path | None:
    from frcnn.inference.saving import save_images
    from frcnn.utils.outputs import output_folder

    if args.save == "crops":
        return frcnn.save_crops(predictions, out=output_folder(args.out, "crops"))
    if args.save:
        return frcnn.save_labels(predictions, to=args.save, out=args.out or output_folder(None, "labels"))
    if args.out or not (args.json or args.csv):
        return save_images(predictions, args.out)
    for _ in predictions:
        pass
    return None


class _Summary:
    def __init__(self) -> None:
        from frcnn.inference.tracking import ObjectCounter

        self.images = 0
        self.failed = False
        self._detections = 0
        self._has_frames = False
        self._is_tracked = False
        self._objects = ObjectCounter()

    def add(self, found: frcnn.Detections) -> None:
        self.images += 1
        self._detections += len(found)
        self._has_frames |= found.time is not None
        self._is_tracked |= found.ids is not None
        self._objects.add(found)

    def add_error(self, error: FrcnnError) -> None:
        self.failed = True
        arguments.print_error(error)

    def __str__(self) -> str:
        where = counted(self.images, "frame" if self._has_frames else "image")
        if self._is_tracked:
            counts = self._objects.counts()
            by_class = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
            return f"{counted(counts.total(), 'object')} in {where}" + (f" ({by_class})" if counts else "")
        if self._has_frames:
            return f"{counted(self._detections, 'detection')} in {where} (--track counts each object once)"
        return f"{counted(self._detections, 'object')} in {where}"
