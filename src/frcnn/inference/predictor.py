"""Images in, detections out: decoding, batching, and the way back to the original's pixels."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import cached_property
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np
import torch
from torch import nn

from frcnn.compiling import CompiledOrEager
from frcnn.config import DetectSettings
from frcnn.console import progress
from frcnn.data.dataset import Sample
from frcnn.devices import autocast, loader_threads
from frcnn.errors import FrcnnError
from frcnn.graphs import Replayed
from frcnn.inference.preprocess import Prepared, prepare_image
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.structures import Detections, ImageLike
from frcnn.threads import map_ahead

# Scoring wants the whole precision-recall curve.
_SCORING_CONFIDENCE = 0.005
_CALLS_THAT_REPAY_A_GRAPH = 10


class Predictor:
    def __init__(self, model: FasterRcnn, dtype: torch.dtype) -> None:
        self.spec, self.device = model.spec, model.pixel_mean.device
        self.dtype = dtype
        self.model = _for_inference(model, self.dtype)
        self.batch_size = 16 if self.device.type == "cuda" else 4
        self._eager = Replayed(self.model, self.device, _CALLS_THAT_REPAY_A_GRAPH)
        self._in_use = Lock()  # a graph has one set of inputs and results

    def stream(
        self,
        images: Iterable[ImageLike],
        conf: float,
        settings: DetectSettings,
        on_error: Callable[[FrcnnError], None] | None = None,
    ) -> Iterator[Detections]:
        """One result an image, in order. An unreadable image raises, or is passed to `on_error`."""

        def prepare(image: ImageLike) -> Prepared | FrcnnError:
            try:
                return prepare_image(image, self.spec)
            except FrcnnError as error:
                return error

        prepared = map_ahead(prepare, images, loader_threads(self.device))
        while window := list(islice(prepared, self.batch_size)):
            # Only images of one padded shape share a batch: more padding would change their features.
            by_shape: dict[tuple[int, ...], dict[int, Prepared]] = defaultdict(dict)
            for place, item in enumerate(window):
                if isinstance(item, Prepared):
                    by_shape[item.pixels.shape][place] = item
            found: dict[int, Detections] = {}
            for batch in by_shape.values():
                found.update(zip(batch, self._detect(list(batch.values()), conf, settings), strict=True))
            for place, item in enumerate(window):
                if isinstance(item, Prepared):
                    yield found[place]
                elif on_error:
                    on_error(item)
                else:
                    raise item

    def for_scoring(self, samples: list[Sample], settings: DetectSettings) -> Iterable[Detections]:
        results = self.stream([sample.image for sample in samples], _SCORING_CONFIDENCE, settings)
        return progress(results, total=len(samples), desc="Scoring")

    @cached_property
    def _compiled(self) -> Replayed:
        from torch._inductor import config

        def frozen(network: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
            with config.patch(freezing=True):  # folds the norms, and lays the weights out for their kernels
                return network(*inputs, **options)

        return Replayed(CompiledOrEager(self.model, frozen), self.device, _CALLS_THAT_REPAY_A_GRAPH)

    def _detect(self, batch: list[Prepared], conf: float, settings: DetectSettings) -> Iterator[Detections]:
        images = torch.from_numpy(np.stack([item.pixels for item in batch])).to(self.device)
        sizes = torch.tensor([item.size for item in batch], dtype=torch.float32, device=self.device)
        network = self._compiled if settings.compile else self._eager
        with self._in_use, torch.no_grad(), autocast(self.device, self.dtype):
            found = network(images, sizes, min_score=conf, nms_iou=settings.nms, top=settings.top)
            outputs = [part.cpu().numpy() for part in found]
        for item, boxes, scores, labels, valid in zip(batch, *outputs, strict=True):
            boxes = (boxes[valid] / np.tile(item.size, 2) * np.tile(item.original, 2)).astype(np.float32)
            width, height = item.original
            yield Detections(boxes, scores[valid], labels[valid], self.spec.classes, width, height, item.file)


def _for_inference(model: FasterRcnn, dtype: torch.dtype) -> FasterRcnn:
    """A copy with its heavy weights already in `dtype`; autocast would convert them on every call."""
    model = deepcopy(model).eval()
    head = [model.head.convs, model.head.hidden] if model.head else []
    for part in (model.backbone, model.neck, model.rpn, *head):
        for layer in part.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(dtype)
    return model
