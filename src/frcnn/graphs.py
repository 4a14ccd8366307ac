"""CUDA graphs: a call's hundreds of kernels are recorded once, and then launched as one."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from frcnn.collector import collector_paused
from frcnn.console import log
from frcnn.errors import first_line
from frcnn.ops.nms import triton_works

_MOST_GRAPHS = 16
Results = Sequence[Any]


def can_record(device: torch.device) -> bool:
    """NMS on the host would be left out of a graph."""
    return triton_works(device)


class _Graph(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Tensor]
    results: Results


class Replayed:
    """Stands in for `work(*tensors, **constants)`, which must read no tensor's value on the host.

    Shapes and constants met `after` times get a graph. The next call may overwrite the results.
    """

    def __init__(self, work: Callable[..., Results], device: torch.device, after: int) -> None:
        self.work, self.device, self.after = work, device, after
        self.recording = can_record(device)
        self._graphs: dict[Hashable, _Graph] = {}
        self._calls: Counter[Hashable] = Counter()

    def __call__(self, *tensors: Tensor, **constants: Hashable) -> Results:
        key = (*((tensor.shape, tensor.dtype) for tensor in tensors), *constants.items())
        if graph := self._graphs.get(key):
            for recorded, tensor in zip(graph.inputs, tensors, strict=True):
                recorded.copy_(tensor)
            graph.replay()
            return graph.results
        results = self.work(*tensors, **constants)
        if self.recording and len(self._graphs) < _MOST_GRAPHS:
            self._calls[key] += 1
            if self._calls[key] >= self.after:
                self._add_graph(key, [tensor.clone() for tensor in tensors], constants)
        return results

    def _add_graph(self, key: Hashable, inputs: list[Tensor], constants: dict[str, Hashable]) -> None:
        try:
            replay, results = self._record(lambda: self.work(*inputs, **constants))
        except RuntimeError as error:  # such as a backbone that waits for the device, or too little memory
            log.warning(f"Could not record a CUDA graph, so this runs more slowly: {first_line(error)}")
            self.recording = False
        else:
            self._graphs[key] = _Graph(replay, inputs, results)

    def _record(self, call: Callable[[], Results]) -> tuple[Callable[[], None], Results]:
        """Runs no kernel. The results are the tensors that each replay fills."""
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.device.index]
        random_state = generator.clone_state()
        try:
            # The outer stream context restores the stream even when a failed recording does not.
            with (
                collector_paused(),  # freeing an old graph would end the recording
                torch.cuda.device(self.device),
                torch.cuda.stream(self._stream),
                torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
            ):
                results = call()
        except RuntimeError:
            generator.graphsafe_set_state(random_state)  # it would refuse to draw outside a recording
            raise
        return graph.replay, results

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    @cached_property
    def _pool(self) -> Any:
        """The graphs never run at once, so they share their working memory."""
        return torch.cuda.graph_pool_handle()
