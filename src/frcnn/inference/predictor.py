"""Predicts with a model in torch: each image whole or in tiles, decoded ahead of its turn."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import torch

from frcnn.config import DetectOptions
from frcnn.errors import FrcnnError
from frcnn.images.decoding import ImageLike
from frcnn.images.large_image import LargeImage
from frcnn.images.tiling import Tiling, windows
from frcnn.inference import tile_merging
from frcnn.inference.batching import BATCH_SIZES, Network
from frcnn.inference.preprocess import prepare_image, prepare_tile
from frcnn.inference.streaming import Outcome, Request, Streamer, or_error, read_large
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.runtime.devices import loader_threads
from frcnn.utils.threads import map_ahead


class Predictor(Streamer):
    def __init__(self, model: FasterRcnn, dtype: torch.dtype, canvas: tuple[int, int] | None = None) -> None:
        """`canvas` is the input size of a fixed-shape export to compare with."""
        self.spec = model.spec
        self.network = Network(model, dtype)
        self._rule = replace(model.spec.resize_rule, canvas=canvas)
        self._threads = loader_threads(self.network.device)
        self._originals = [*model.parameters(), *model.buffers()]
        self._versions = self._current_versions()

    def is_outdated(self) -> bool:
        """Whether the model's weights have been changed since the network copied them."""
        return self._current_versions() != self._versions

    def _current_versions(self) -> list[int]:
        return [0 if tensor.is_inference() else tensor._version for tensor in self._originals]

    def _block(self, options: DetectOptions) -> int:
        """A whole batch, so that it rounds as it would in one process."""
        return 1 if self.spec.tiling(options["tile"]) else BATCH_SIZES[self.network.device.type]

    def _outcomes(self, images: Iterable[ImageLike | FrcnnError], request: Request) -> Iterator[Outcome]:
        if tiling := self.spec.tiling(request.options["tile"]):
            decode = partial(LargeImage, scale=tiling.scale, pixel_range=self._rule.pixel_range)
            return map(
                partial(or_error, partial(self._in_tiles, tiling, request)), read_large(decode, images)
            )
        return self._whole(images, request)

    def _whole(self, images: Iterable[ImageLike | FrcnnError], request: Request) -> Iterator[Outcome]:
        prepare = partial(prepare_image, self._rule)
        prepared = map_ahead(partial(or_error, prepare), images, self._threads)
        for outcome in self.network.stream(prepared, request):
            if isinstance(outcome, FrcnnError):
                yield outcome
            else:
                item, found = outcome
                yield found, item.original_size

    def _in_tiles(self, tiling: Tiling, request: Request, image: LargeImage) -> Outcome:
        width, height = image.size
        cuts = [
            (level, window)
            for level in tiling.levels(width, height)
            for window in windows(width, height, level.scale, tiling.side, tiling.overlap, tight=True)
        ]
        tiles = map_ahead(
            partial(prepare_tile, self._rule, image), (window for _, window in cuts), self._threads
        )
        parts = []
        for (level, window), outcome in zip(cuts, self.network.stream(tiles, request), strict=True):
            assert not isinstance(outcome, FrcnnError)
            parts.append(tile_merging.owned(outcome[1], window, level, image.size))
        nms_iou = request.options["nms"]
        if nms_iou is None:
            nms_iou = self.spec.detection_nms_iou
        return tile_merging.merged(parts, nms_iou), image.size
