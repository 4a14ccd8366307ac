"""The traced network as a JAX function, by torchax. jax2tf takes it from there to TensorFlow."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import torch
from numpy.typing import NDArray
from torchax.decompositions import DECOMPOSITIONS
from torchax.export import JaxInterpreter
from torchax.ops import jaten  # noqa: F401  registers the operators

from frcnn.export.program import frozen_copy, trace
from frcnn.model.faster_rcnn import FasterRcnn

Array = Any
_ATEN = torch.ops.aten


def network_function(model: FasterRcnn) -> tuple[Callable[..., Any], list[NDArray[Any]]]:
    """A function of the weights and of the inputs of `program.trace`; and the weights."""
    program = trace(frozen_copy(model)).run_decompositions().run_decompositions(DECOMPOSITIONS)
    graph = program.graph
    for assertion in graph.find_nodes(op="call_function", target=_ATEN._assert_scalar.default):
        graph.erase_node(assertion)  # torch's own notes on shapes, which JAX cannot decide
    graph.eliminate_dead_code()
    known = program.state_dict | program.constants
    weights = [
        known[spec.target].detach().numpy() for spec in program.graph_signature.input_specs if spec.target
    ]

    def network(weights: list[Array], *inputs: Array) -> Any:
        return _Interpreter(program.graph_module).run(*weights, *inputs, enable_io_processing=False)

    return network, weights


class _Interpreter(JaxInterpreter):  # type: ignore[misc]
    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        own = _OWN.get(target)
        return own(*args, **kwargs) if own else super().call_function(target, args, kwargs)


def _nms(boxes: Array, scores: Array, valid: Array, groups: Array, threshold: float, limit: int) -> Any:
    """`ops.nms` for a batch of one."""
    low = boxes[0, :, :2]
    high = boxes[0, :, 2:]
    areas = (boxes[0, :, 2:] - boxes[0, :, :2]).prod(1)

    def keep_best(left: Array, _: None) -> Any:
        best = left.argmax()
        sides = (jnp.minimum(high, high[best]) - jnp.maximum(low, low[best])).clip(min=0)
        shared = sides[:, 0] * sides[:, 1]
        beaten = (shared > threshold * (areas + areas[best] - shared)) & (groups[0] == groups[0, best])
        return jnp.where(beaten, -jnp.inf, left).at[best].set(-jnp.inf), (best, left[best] > -jnp.inf)

    _, (places, kept) = jax.lax.scan(keep_best, jnp.where(valid, scores, -jnp.inf)[0], length=limit)
    return places[None], kept[None]


def _gather(table: Array, rows: Array, weights: Array) -> Array:
    """`ops.cells.weighted_sums`."""
    return sum(table[rows[:, tap]] * weights[:, tap, None] for tap in range(rows.shape[1]))


def _arange(*limits: Any, dtype: torch.dtype | None = None, **_: Any) -> Array:
    return jnp.arange(*limits).astype(float if dtype and dtype.is_floating_point else int)


# frcnn's operators, and those that torchax lacks or gives for fixed shapes only.
_OWN: dict[Any, Callable[..., Any]] = {
    torch.ops.frcnn.nms.default: _nms,
    torch.ops.frcnn.gather.default: _gather,
    _ATEN.arange.start_step: _arange,
    torch.sym_min: jax.core.min_dim,
    torch.sym_max: jax.core.max_dim,
}
