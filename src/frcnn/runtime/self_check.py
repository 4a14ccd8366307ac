"""Compares a fast path (a CUDA graph, or compiled code) with the plain one before it is trusted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from frcnn.runtime.memory import restoring
from frcnn.utils.console import log

Results = Any  # tensors, perhaps in nested tuples and lists
# What is compared of the results, and for each its largest error as a share of its norm.
Tolerances = Mapping[Callable[[Results], Sequence[Tensor]], float]

_BUFFER_TOLERANCE = 0.05
_FLOOR = 0.1  # of the median norm: a tensor that should be about zero holds nothing but rounding


def every_tensor(results: Results) -> list[Tensor]:
    return [leaf.detach() for leaf in tree_leaves(results) if isinstance(leaf, Tensor)]


class Verdict(NamedTuple):
    results: Results  # of the plain path
    agrees: bool | None  # None if those are not finite, and so prove nothing


@dataclass(frozen=True)
class SelfCheck:
    device: torch.device
    tolerances: Tolerances
    buffers: Sequence[Tensor] = ()  # what a call changes besides its results, such as batch norm statistics

    def compare(self, plain: Callable[[], Results], fast: Callable[[], Results], name: str) -> Verdict:
        """Runs both from the same random state and buffers. Only the effects of `plain` remain."""
        devices = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(devices, device_type=self.device.type), restoring(self.buffers):
            actual = fast()
            actual_buffers = [buffer.clone() for buffer in self.buffers]
        expected = plain()

        if not all(tensor.isfinite().all() for tensor in every_tensor((expected, self.buffers))):
            return Verdict(expected, None)
        agrees = relative_error(actual_buffers, self.buffers) <= _BUFFER_TOLERANCE and all(
            relative_error(part(actual), part(expected)) <= tolerance
            for part, tolerance in self.tolerances.items()
        )
        if not agrees:
            # As an error, so that every process of a group says it.
            log.error(f"{name} gave a wrong result at its first check, so the work goes on eagerly")
        return Verdict(expected, agrees)


def relative_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The largest over the tensors. It is infinite for other shapes, and for NaN."""
    if [tensor.shape for tensor in actual] != [tensor.shape for tensor in expected]:
        return torch.inf
    if not expected:
        return 0
    norms = torch.stack([tensor.float().norm() for tensor in expected])
    errors = torch.stack([(a.float() - b.float()).norm() for a, b in zip(actual, expected, strict=True)])
    scales = norms.clamp(min=_FLOOR * norms.median() + 1e-12)
    return float((errors / scales).nan_to_num(torch.inf, torch.inf).max())


def signature(tensors: Sequence[Tensor], constants: dict[str, Any]) -> tuple[Any, ...]:
    """What a graph or a compiled program is specific to."""
    return *((tensor.shape, tensor.dtype) for tensor in tensors), *constants.items()
