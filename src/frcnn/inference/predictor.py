"""Images in, detections out: each image whole or in tiles, decoded ahead of its turn."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import torch

from frcnn.config import DetectSettings
from frcnn.console import progress
from frcnn.data.dataset import Sample
from frcnn.data.large_image import LargeImage
from frcnn.data.tiling import Tiling, windows
from frcnn.devices import loader_threads
from frcnn.errors import FrcnnError
from frcnn.inference import seams
from frcnn.inference.network import Found, Network, Request
from frcnn.inference.preprocess import file_of, prepare_image, prepare_tile
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.structures import Detections, ImageLike, Trace
from frcnn.threads import map_ahead

# Scoring wants the whole precision-recall curve.
_SCORING_CONFIDENCE = 0.005

Result = tuple[Detections, Trace | None]
Read = TypeVar("Read")


class Predictor:
    def __init__(self, model: FasterRcnn, dtype: torch.dtype) -> None:
        self.spec, self.network = model.spec, Network(model, dtype)
        self._threads = loader_threads(self.network.device)

    def stream(
        self,
        images: Iterable[ImageLike],
        conf: float,
        settings: DetectSettings,
        on_error: Callable[[FrcnnError], None] | None = None,
    ) -> Iterator[Detections]:
        """One result an image, in order. An unreadable image raises, or is passed to `on_error`."""
        return (detections for detections, _ in self._results(images, Request(conf, settings), on_error))

    def for_scoring(self, samples: list[Sample], settings: DetectSettings, traced: bool) -> Iterable[Result]:
        request = Request(_SCORING_CONFIDENCE, settings, traced)
        results = self._results([sample.image for sample in samples], request, None)
        return progress(results, total=len(samples), desc="Scoring")

    def _results(
        self, images: Iterable[ImageLike], request: Request, on_error: Callable[[FrcnnError], None] | None
    ) -> Iterator[Result]:
        tiling = self.spec.tiling(request.settings.tile)
        # A tiled image is decoded only when its turn comes: one may fill most of the memory.
        tiled = tiling and partial(_or_error, partial(self._in_tiles, tiling, request))
        for result in map(tiled, images) if tiled else self._whole(images, request):
            if not isinstance(result, FrcnnError):
                yield result
            elif on_error:
                on_error(result)
            else:
                raise result

    def _whole(self, images: Iterable[ImageLike], request: Request) -> Iterator[Result | FrcnnError]:
        prepared = map_ahead(partial(_or_error, partial(prepare_image, self.spec)), images, self._threads)
        for outcome in self.network.stream(prepared, request):
            if isinstance(outcome, FrcnnError):
                yield outcome
            else:
                item, found = outcome
                yield self._result(found, (int(item.box[2]), int(item.box[3])), item.file)

    def _in_tiles(self, tiling: Tiling, request: Request, source: ImageLike) -> Result:
        image = LargeImage(source, tiling.scale)
        cuts = [
            (level, window)
            for level in tiling.levels(*image.size)
            for window in windows(*image.size, level.scale, tiling.side, tiling.overlap, tight=True)
        ]
        tiles = map_ahead(
            partial(prepare_tile, self.spec, image), (window for _, window in cuts), self._threads
        )
        parts = []
        for (level, window), outcome in zip(cuts, self.network.stream(tiles, request), strict=True):
            assert not isinstance(outcome, FrcnnError)
            parts.append(seams.owned(outcome[1], window, level, image.size))
        nms_iou = self.spec.detection_nms_iou if request.settings.nms is None else request.settings.nms
        return self._result(seams.joined(parts, nms_iou), image.size, file_of(source))

    def _result(self, found: Found, size: tuple[int, int], file: str | None) -> Result:
        return Detections(
            found.boxes, found.scores, found.labels, self.spec.classes, *size, file
        ), found.trace


def _or_error(read: Callable[[ImageLike], Read], source: ImageLike) -> Read | FrcnnError:
    try:
        return read(source)
    except FrcnnError as error:
        return error
