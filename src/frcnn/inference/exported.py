"""Predicts with an exported model."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from frcnn.config import DetectSettings
from frcnn.data.images import load_fitted
from frcnn.errors import FrcnnError
from frcnn.inference.runtimes import OnnxRuntime, OpenVino
from frcnn.inference.streaming import Outcome, Streamer, or_error
from frcnn.structures import Found, ImageLike, Pixels, Request
from frcnn.threads import map_ahead


class ExportedPredictor(Streamer):
    def __init__(self, runtime: OnnxRuntime | OpenVino) -> None:
        self.runtime, self.spec = runtime, runtime.spec

    def _outcomes(self, images: Iterable[ImageLike | FrcnnError], request: Request) -> Iterator[Outcome]:
        for name, default in vars(DetectSettings()).items():
            if getattr(request.settings, name) != default:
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
        image, size = load_fitted(source, self.spec.input_size if shrinks else None)
        return np.asarray(image), size
