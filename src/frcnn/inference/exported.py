"""Predicts with an exported model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np

from frcnn.config import DetectOptions, declared
from frcnn.errors import FrcnnError
from frcnn.images.decoding import ImageLike, load_fitted
from frcnn.images.sizes import FixedShape
from frcnn.inference.preprocess import Prepared, prepare_image
from frcnn.inference.runtimes import OnnxRuntime, OpenVino, as_export_input
from frcnn.inference.streaming import Found, Outcome, Request, Streamer, or_error, read_large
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
        return self._detect(images, request.conf)

    def _detect(self, images: Iterable[ImageLike | FrcnnError], conf: float) -> Iterator[Outcome]:
        if self.spec.tile:
            items = read_large(self._read, images)
        else:
            items = map_ahead(partial(or_error, self._read), images, 1)
        return map(partial(or_error, partial(self._run, conf)), items)

    def _run(self, conf: float, item: tuple[Pixels, tuple[int, int]]) -> Outcome:
        pixels, size = item
        boxes, scores, labels = self.runtime(pixels, conf)
        boxes = boxes / np.tile(pixels.shape[1::-1], 2) * np.tile(size, 2)
        return Found(boxes.astype(np.float32), scores, labels, None), size

    def _read(self, source: ImageLike) -> tuple[Pixels, tuple[int, int]]:
        """The export would shrink the image too, but here a JPEG can be decoded small."""
        shrinks = self.spec.resize == "antialiased" and not self.spec.tile
        rule = self.spec.resize_rule
        image, size = load_fitted(source, rule.size if shrinks else None, rule.pixel_range)
        return np.asarray(image), size


class _FixedShapePredictor(ExportedPredictor):
    runtime: OnnxRuntime

    def __init__(self, runtime: OnnxRuntime, shape: FixedShape) -> None:
        super().__init__(runtime)
        self.shape = shape

    def _detect(self, images: Iterable[ImageLike | FrcnnError], conf: float) -> Iterator[Outcome]:
        rule = replace(self.spec.resize_rule, canvas=(self.shape.width, self.shape.height))
        items = map_ahead(partial(or_error, partial(prepare_image, rule)), images, 1)
        for window in batched(items, self.shape.batch, strict=False):
            found = self._batch([item for item in window if isinstance(item, Prepared)], conf)
            for item in window:
                yield (next(found), item.original_size) if isinstance(item, Prepared) else item

    def _batch(self, items: list[Prepared], conf: float) -> Iterator[Found]:
        batch, width, height = self.shape
        images = np.zeros((batch, 3, height, width), np.float32)
        sizes = np.zeros((batch, 2), np.float32)
        for place, item in enumerate(items):
            images[place] = as_export_input(item.pixels[:height, :width], self.spec).transpose(2, 0, 1)
            sizes[place] = item.size
        results = self.runtime.run(conf, images=images, sizes=sizes)
        for item, boxes, scores, labels, count in zip(items, *results, strict=False):
            yield Found(
                item.in_original(boxes[:count]), scores[:count], labels[:count].astype(np.int64), None
            )


def predictor_of(runtime: OnnxRuntime | OpenVino) -> ExportedPredictor:
    if isinstance(runtime, OnnxRuntime) and runtime.shape:
        return _FixedShapePredictor(runtime, runtime.shape)
    return ExportedPredictor(runtime)
