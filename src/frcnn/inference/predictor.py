"""Predicts with a model in torch: each image whole or in tiles, decoded ahead of its turn."""

from collections.abc import Iterable, Iterator
from functools import partial

import torch

from frcnn.config import DetectSettings
from frcnn.data.large_image import LargeImage
from frcnn.data.tiling import Tiling, windows
from frcnn.devices import loader_threads
from frcnn.errors import FrcnnError
from frcnn.inference import seams
from frcnn.inference.network import BATCH_SIZES, Network
from frcnn.inference.preprocess import prepare_image, prepare_tile
from frcnn.inference.streaming import Outcome, Streamer, or_error
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.structures import ImageLike, Request
from frcnn.threads import map_ahead


class Predictor(Streamer):
    def __init__(self, model: FasterRcnn, dtype: torch.dtype) -> None:
        self.spec, self.network = model.spec, Network(model, dtype)
        self._threads = loader_threads(self.network.device)

    def _block(self, settings: DetectSettings) -> int:
        """A whole batch, so that it rounds as it would in one process."""
        return 1 if self.spec.tiling(settings.tile) else BATCH_SIZES[self.network.device.type]

    def _outcomes(self, images: Iterable[ImageLike | FrcnnError], request: Request) -> Iterator[Outcome]:
        if tiling := self.spec.tiling(request.settings.tile):
            # A tiled image is decoded only when its turn comes: one may fill most of the memory.
            return map(partial(or_error, partial(self._in_tiles, tiling, request)), images)
        return self._whole(images, request)

    def _whole(self, images: Iterable[ImageLike | FrcnnError], request: Request) -> Iterator[Outcome]:
        prepared = map_ahead(partial(or_error, partial(prepare_image, self.spec)), images, self._threads)
        for outcome in self.network.stream(prepared, request):
            if isinstance(outcome, FrcnnError):
                yield outcome
            else:
                item, found = outcome
                yield found, (int(item.box[2]), int(item.box[3]))

    def _in_tiles(self, tiling: Tiling, request: Request, source: ImageLike) -> Outcome:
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
        return seams.joined(parts, nms_iou), image.size
