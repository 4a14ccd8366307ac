"""A model made ready for prediction: prepared pixels in, boxes in the original's pixels out."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from threading import Lock
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from frcnn.errors import FrcnnError
from frcnn.inference.layers import for_inference
from frcnn.inference.preprocess import Prepared
from frcnn.inference.streaming import Found, Request
from frcnn.metrics.evaluation import Trace
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.predictions import Predictions
from frcnn.ops.triton_check import triton_works
from frcnn.runtime import memory
from frcnn.runtime.compiling import Compiled
from frcnn.runtime.cuda_graphs import CudaGraphed
from frcnn.runtime.devices import autocast
from frcnn.runtime.self_check import SelfCheck
from frcnn.utils.arrays import Floats

BATCH_SIZES = {"cuda": 16, "cpu": 4, "mps": 4}
_CALLS_THAT_REPAY_A_GRAPH = 10
_COMPILED_TOLERANCE = 0.15
_SCORES_COMPARED = 20


class Network:
    def __init__(self, model: FasterRcnn, dtype: torch.dtype) -> None:
        self.device = model.pixel_mean.device
        self.dtype = dtype
        self.model = for_inference(model, dtype)
        self.batch_size = BATCH_SIZES[self.device.type]
        self._eager = self._graphed(self.model)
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
        with memory.suppress_out_of_memory():
            return list(self._detect(batch, request))
        if len(batch) == 1:
            raise FrcnnError(f"{self.device} runs out of memory with a single image")
        half = len(batch) // 2
        self.batch_size = min(self.batch_size, half)
        return self._within_memory(batch[:half], request) + self._within_memory(batch[half:], request)

    @cached_property
    def _compiled(self) -> Callable[..., Predictions]:
        from torch._inductor import config

        def frozen(network: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
            with config.patch(freezing=True):  # folds batch norm, and lays the weights out for their kernels
                return network(*inputs, **options)

        check = SelfCheck(self.device, {_in_any_order: _COMPILED_TOLERANCE})
        return self._graphed(Compiled(self.model, frozen, check))

    def _graphed(self, network: Callable[..., Predictions]) -> Callable[..., Predictions]:
        if not triton_works(self.device):  # NMS on the host would be left out of a graph
            return network
        return CudaGraphed(network, self.device, _CALLS_THAT_REPAY_A_GRAPH)

    def _detect(self, batch: list[Prepared], request: Request) -> Iterator[Found]:
        conf, options, traced = request
        images = torch.from_numpy(np.stack([item.pixels for item in batch])).to(self.device)
        sizes = torch.tensor([item.size for item in batch], dtype=torch.float32, device=self.device)
        network = self._compiled if options["compile"] else self._eager
        with self._in_use, torch.no_grad(), autocast(self.device, self.dtype):
            *results, candidates = network(
                images, sizes, min_score=conf, nms_iou=options["nms"], top=options["top"]
            )
            if traced:
                results += candidates
            outputs = [part.to("cpu", copy=True).numpy() for part in results]
        for item, boxes, scores, labels, valid, *stages in zip(batch, *outputs, strict=True):
            trace = _trace(item, *stages) if traced else None
            yield Found(item.in_original(boxes[valid]), scores[valid], labels[valid], trace)


def _in_any_order(found: Predictions) -> list[Tensor]:
    """Compiled code rounds differently, which reorders near ties. These figures hardly change with that."""
    _, proposed, boxes, scores = found.candidates
    scores = scores * proposed[..., None]
    best_scores = scores.flatten(1).sort(descending=True).values[:, :_SCORES_COMPARED]
    mean_box = (boxes * scores[..., None]).sum((1, 2)) / scores.sum((1, 2))[:, None].clamp(min=1e-12)
    best_result = torch.where(found.valid[:, 0], found.scores[:, 0], best_scores[:, 0])
    return [best_scores, best_result, mean_box]


def _trace(item: Prepared, rois: Floats, proposed: NDArray[np.bool_], boxes: Floats, scores: Floats) -> Trace:
    rois = item.in_original(rois[proposed])
    boxes = item.in_original(boxes[proposed])
    return Trace(rois, np.arange(len(rois)), boxes, scores[proposed])
