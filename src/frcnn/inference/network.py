"""A model made ready for prediction: prepared pixels in, boxes in the original's pixels out."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from frcnn import memory
from frcnn.compiling import CompiledOrEager
from frcnn.devices import autocast
from frcnn.errors import FrcnnError
from frcnn.graphs import Replayed
from frcnn.inference.preprocess import Prepared
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.structures import Floats, Found, Request, Trace

BATCH_SIZES = {"cuda": 16, "cpu": 4, "mps": 4}
_CALLS_THAT_REPAY_A_GRAPH = 10


class Network:
    def __init__(self, model: FasterRcnn, dtype: torch.dtype) -> None:
        self.device, self.dtype = model.pixel_mean.device, dtype
        self.model = _for_inference(model, dtype)
        self.batch_size = BATCH_SIZES[self.device.type]
        self._eager = Replayed(self.model, self.device, _CALLS_THAT_REPAY_A_GRAPH)
        self._in_use = Lock()  # a graph has one set of inputs and results

    def stream(
        self, items: Iterator[Prepared | FrcnnError], request: Request
    ) -> Iterator[tuple[Prepared, Found] | FrcnnError]:
        """In order; an error keeps its place."""
        while window := list(islice(items, self.batch_size)):
            # Only images of one padded shape share a batch: more padding would change their features.
            by_shape: dict[tuple[int, ...], dict[int, Prepared]] = defaultdict(dict)
            for place, item in enumerate(window):
                if isinstance(item, Prepared):
                    by_shape[item.pixels.shape][place] = item
            found: dict[int, Found] = {}
            for batch in by_shape.values():
                found.update(zip(batch, self._within_memory(list(batch.values()), request), strict=True))
            for place, item in enumerate(window):
                yield (item, found[place]) if isinstance(item, Prepared) else item

    def _within_memory(self, batch: list[Prepared], request: Request) -> list[Found]:
        try:
            return list(self._detect(batch, request))
        except (RuntimeError, MemoryError) as error:
            if not memory.ran_out(error):
                raise
        if len(batch) == 1:
            raise FrcnnError(f"{self.device} runs out of memory with a single image")
        half = len(batch) // 2
        self.batch_size = min(self.batch_size, half)
        return self._within_memory(batch[:half], request) + self._within_memory(batch[half:], request)

    @cached_property
    def _compiled(self) -> Replayed:
        from torch._inductor import config

        def frozen(network: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
            with config.patch(freezing=True):  # folds the norms, and lays the weights out for their kernels
                return network(*inputs, **options)

        return Replayed(CompiledOrEager(self.model, frozen), self.device, _CALLS_THAT_REPAY_A_GRAPH)

    def _detect(self, batch: list[Prepared], request: Request) -> Iterator[Found]:
        conf, settings, traced = request
        images = torch.from_numpy(np.stack([item.pixels for item in batch])).to(self.device)
        sizes = torch.tensor([item.size for item in batch], dtype=torch.float32, device=self.device)
        network = self._compiled if settings.compile else self._eager
        with self._in_use, torch.no_grad(), autocast(self.device, self.dtype):
            *results, candidates = network(
                images, sizes, min_score=conf, nms_iou=settings.nms, top=settings.top
            )
            outputs = [
                part.to("cpu", copy=True).numpy() for part in (*results, *(candidates if traced else ()))
            ]
        for item, boxes, scores, labels, valid, *stages in zip(batch, *outputs, strict=True):
            trace = _trace(item, *stages) if traced else None
            yield Found(item.in_original(boxes[valid]), scores[valid], labels[valid], trace)


def _trace(
    item: Prepared, regions: Floats, proposed: NDArray[np.bool_], boxes: Floats, scores: Floats
) -> Trace:
    regions, boxes = item.in_original(regions[proposed]), item.in_original(boxes[proposed])
    return Trace(regions, np.arange(len(regions)), boxes, scores[proposed])


def _for_inference(model: FasterRcnn, dtype: torch.dtype) -> FasterRcnn:
    """A copy with its heavy weights already in `dtype`; autocast would convert them on every call."""
    model = deepcopy(model).eval()
    head = [model.head.convs, model.head.hidden] if model.head else []
    for part in (model.backbone, model.neck, model.rpn, *head):
        for layer in part.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(dtype)
    return model
