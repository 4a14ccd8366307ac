"""CUDA graphs: a call's hundreds of kernels are captured once, and then launched as one."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from frcnn.errors import first_line
from frcnn.runtime.self_check import Results, SelfCheck, every_tensor, signature
from frcnn.utils.console import log
from frcnn.utils.gc import gc_paused

_MOST_GRAPHS = 16
# A replay runs the very same kernels. Only the order of atomic additions differs.
_TOLERANCE = 0.05


@dataclass
class _Graph:
    replay: Callable[[], None]
    inputs: list[Tensor]
    results: Results
    trusted: bool = False

    def __call__(self, tensors: Sequence[Tensor]) -> Results:
        for captured, tensor in zip(self.inputs, tensors, strict=True):
            captured.copy_(tensor)
        self.replay()
        return self.results


class CudaGraphed:
    """Stands in for `work(*tensors, **constants)`, which must read no tensor's value on the host.

    Shapes and constants met `after` times get a graph. The next call may overwrite the results.
    """

    def __init__(
        self, work: Callable[..., Results], device: torch.device, after: int, buffers: Sequence[Tensor] = ()
    ) -> None:
        """`buffers` are the tensors that `work` changes."""
        self.work = work
        self.device = device
        self.after = after
        self.capturing = True
        self._check = SelfCheck(device, {every_tensor: _TOLERANCE}, buffers)
        self._graphs: dict[Hashable, _Graph] = {}
        self._calls: Counter[Hashable] = Counter()

    def __call__(self, *tensors: Tensor, **constants: Hashable) -> Results:
        key = signature(tensors, constants)
        graph = self._graphs.get(key)
        if graph and graph.trusted:
            return graph(tensors)
        eager = partial(self.work, *tensors, **constants)
        if graph:
            return self._first_replay(graph, tensors, eager)
        results = eager()
        if self.capturing and len(self._graphs) < _MOST_GRAPHS:
            self._calls[key] += 1
            if self._calls[key] >= self.after:
                self._add_graph(key, [tensor.clone() for tensor in tensors], constants)
        return results

    def _first_replay(
        self, graph: _Graph, tensors: Sequence[Tensor], eager: Callable[[], Results]
    ) -> Results:
        """On other input than the capture's, which also exposes a value that was frozen into the graph."""
        results, agrees = self._check.compare(eager, partial(graph, tensors), "A CUDA graph")
        if agrees:
            graph.trusted = True
        elif agrees is not None:
            self.capturing = False
            self._graphs.clear()
        return results

    def _add_graph(self, key: Hashable, inputs: list[Tensor], constants: dict[str, Hashable]) -> None:
        try:
            replay, results = self._capture(partial(self.work, *inputs, **constants))
        except RuntimeError as error:  # such as a backbone that waits for the device, or too little memory
            log.warning(f"Could not capture a CUDA graph, so this runs more slowly: {first_line(error)}")
            self.capturing = False
        else:
            self._graphs[key] = _Graph(replay, inputs, results)

    def _capture(self, call: Callable[[], Results]) -> tuple[Callable[[], None], Results]:
        """Runs no kernel. The results are the tensors that each replay fills."""
        graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[self.device.index]
        random_state = generator.clone_state()
        try:
            # The outer stream context restores the stream even when a failed capture does not.
            with (
                gc_paused(),  # freeing an old graph would end the capture
                torch.cuda.device(self.device),
                torch.cuda.stream(self._stream),
                torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
            ):
                results = call()
        except RuntimeError:
            generator.graphsafe_set_state(random_state)  # it would refuse to draw outside a capture
            raise
        return graph.replay, results

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.device)

    @cached_property
    def _pool(self) -> Any:
        """The graphs never run at once, so they share their working memory."""
        return torch.cuda.graph_pool_handle()
