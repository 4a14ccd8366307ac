"""Predicts with an exported model."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from frcnn.config import DetectOptions, declared
from frcnn.errors import FrcnnError
from frcnn.images.decoding import ImageLike, load_fitted
from frcnn.inference.runtimes import OnnxRuntime, OpenVino
from frcnn.inference.streaming import Found, Outcome, Request, Streamer, or_error
from frcnn.utils.arrays import Pixels
from frcnn.utils.threads import map_ahead


class ExportedPredictor(Streamer):
    def __init__(self, runtime: OnnxRuntime | OpenVino) -> None:
        self.runtime = runtime
        self.spec = runtime.spec

    def _outcomes(self, images: Iterable[ImageLike | FrcnnError], request: Request) -> Iterator[Outcome]:
        for name, (_, option) in declared(DetectOptions).items():
            if request.options.get(name) != option.default:
                raise FrcnnError(f"{name} cannot be set for an exported model; name the model file")
        read = partial(or_error, self._read)
        # A tiled image is decoded only when its turn comes: one may fill most of the memory.
        for item in map(read, images) if self.spec.tile else map_ahead(read, images, 1):
            if isinstance(item, FrcnnError):
                yield item
                continue
            pixels, size = item
            boxes, scores, labels = self.runtime(pixels, request.conf)
            boxes = boxes / np.tile(pixels.shape[1::-1], 2) * np.tile(size, 2)
            yield Found(boxes.astype(np.float32), scores, labels, None), size

    def _read(self, source: ImageLike) -> tuple[Pixels, tuple[int, int]]:
        """The export would shrink the image too, but here a JPEG can be decoded small."""
        shrinks = self.spec.resize == "antialiased" and not self.spec.tile
        rule = self.spec.resize_rule
        image, size = load_fitted(source, rule.size if shrinks else None, rule.pixel_range)
        return np.asarray(image), size
