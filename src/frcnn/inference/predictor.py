"""Images in, detections out: decoding, batching, and the way back to the original's pixels."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from frcnn.console import progress
from frcnn.data.dataset import Sample
from frcnn.data.images import load_fitted
from frcnn.devices import autocast, layer_dtype, loader_threads
from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.structures import PADDING_GREY, Detections, ImageLike, Pixels, padded_side
from frcnn.threads import map_ahead

# Scoring wants the whole precision-recall curve.
_SCORING_CONFIDENCE = 0.005


class _Prepared(NamedTuple):
    pixels: Pixels  # [H, W, 3], padded
    size: tuple[int, int]  # without the padding
    original: tuple[int, int]
    file: str | None


class Predictor:
    def __init__(self, model: FasterRcnn) -> None:
        self.spec, self.device = model.spec, model.pixel_mean.device
        self.dtype = layer_dtype(self.device)
        self.model = _for_inference(model, self.dtype)
        self.batch_size = 16 if self.device.type == "cuda" else 4

    def stream(
        self, images: Iterable[ImageLike], conf: float, on_error: Callable[[FrcnnError], None] | None = None
    ) -> Iterator[Detections]:
        """One result an image, in order. An unreadable image raises, or is passed to `on_error`."""

        def prepare(image: ImageLike) -> _Prepared | FrcnnError:
            try:
                return self._prepare(image)
            except FrcnnError as error:
                return error

        prepared = map_ahead(prepare, images, loader_threads(self.device))
        while window := list(islice(prepared, self.batch_size)):
            # Only images of one padded shape share a batch: more padding would change their features.
            by_shape: dict[tuple[int, ...], dict[int, _Prepared]] = defaultdict(dict)
            for place, item in enumerate(window):
                if isinstance(item, _Prepared):
                    by_shape[item.pixels.shape][place] = item
            found: dict[int, Detections] = {}
            for batch in by_shape.values():
                found.update(zip(batch, self._detect(list(batch.values()), conf), strict=True))
            for place, item in enumerate(window):
                if isinstance(item, _Prepared):
                    yield found[place]
                elif on_error:
                    on_error(item)
                else:
                    raise item

    def for_scoring(self, samples: list[Sample]) -> Iterable[Detections]:
        results = self.stream([sample.image for sample in samples], _SCORING_CONFIDENCE)
        return progress(results, total=len(samples), desc="Scoring")

    def _prepare(self, source: ImageLike) -> _Prepared:
        image, original = load_fitted(source, self.spec.image_size)
        pixels = np.full((padded_side(image.height), padded_side(image.width), 3), PADDING_GREY, np.uint8)
        pixels[: image.height, : image.width] = np.asarray(image)
        return _Prepared(
            pixels, image.size, original, str(source) if isinstance(source, str | os.PathLike) else None
        )

    def _detect(self, batch: list[_Prepared], conf: float) -> Iterator[Detections]:
        images = torch.from_numpy(np.stack([item.pixels for item in batch])).to(self.device)
        sizes = torch.tensor([item.size for item in batch], dtype=torch.float32, device=self.device)
        with torch.inference_mode(), autocast(self.device, self.dtype):
            outputs = [part.cpu().numpy() for part in self.model(images, sizes, conf)]
        for item, boxes, scores, labels, valid in zip(batch, *outputs, strict=True):
            boxes = (boxes[valid] / np.tile(item.size, 2) * np.tile(item.original, 2)).astype(np.float32)
            width, height = item.original
            yield Detections(boxes, scores[valid], labels[valid], self.spec.classes, width, height, item.file)


def _for_inference(model: FasterRcnn, dtype: torch.dtype) -> FasterRcnn:
    """A copy with its heavy weights already in `dtype`; autocast would convert them on every call."""
    model = deepcopy(model).eval()
    for part in (model.backbone, model.pyramid, model.rpn, model.head.hidden):
        for layer in part.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(dtype)
    return model
