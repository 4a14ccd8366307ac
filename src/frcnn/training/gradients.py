"""A batch's gradients: the same whether it passes whole, in micro-batches, or through several processes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from frcnn.errors import FrcnnError
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.ops.matching import Targets
from frcnn.runtime import memory
from frcnn.runtime.compiling import Compiled
from frcnn.runtime.cuda_graphs import CudaGraphed
from frcnn.runtime.devices import Hardware, autocast, seed_device
from frcnn.runtime.distributed import ProcessGroup
from frcnn.runtime.self_check import SelfCheck, Tolerances, every_tensor
from frcnn.training.batch_norm import BatchNormStatistics
from frcnn.training.loader import Batch
from frcnn.utils.console import counted, log
from frcnn.weights.presets import Recipe

Forward = Callable[[Batch], tuple[Tensor, Tensor]]  # gives each loss's total and count, both [L]
Backward = Callable[..., "Pass"]

_PEAK_PER_KEPT_BYTE = 2.0
_COPIES_OF_THE_WEIGHTS = 4  # gradients, their accumulator, and the optimizer's two moments
_CALLS_BEFORE_A_GRAPH = 3


class Pass(NamedTuple):
    """Of one micro-batch. L is the number of losses."""

    totals: Tensor  # [L]
    counts: Tensor  # [L]
    gradients: list[Tensor | None]


# Compiled code rounds differently, which flips ReLUs and reorders proposals. Rounding to bfloat16 moves a
# layer's gradient by up to 0.7 of its norm, its norm by up to 0.55, and a loss by under 0.1. A lost gradient
# is off by 1, and a scrambled one by 1.4.
_COMPILED_TOLERANCES: Tolerances = {
    lambda own: [*own.totals]: 0.25,
    lambda own: [*own.counts]: 0.25,
    lambda own: [gradient.norm() for gradient in every_tensor(own.gradients)]: 0.7,
    lambda own: every_tensor(own.gradients): 1.1,
}


class BatchResult(NamedTuple):
    """Of the whole batch, over all processes."""

    totals: Tensor  # [L]
    counts: Tensor  # [L]
    statistics: Tensor  # of batch norm
    gradients: list[Tensor | None]


class Gradients:
    def __init__(
        self,
        model: FasterRcnn,
        recipe: Recipe,
        hardware: Hardware,
        group: ProcessGroup,
        scaler: torch.GradScaler,
        cuda_graphs: bool,
    ) -> None:
        self.model = model
        self.recipe = recipe
        self.device, self.dtype = hardware
        self.group = group
        self.scaler = scaler
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.batch_norm = BatchNormStatistics(model, self.device)
        self._micro_batch: int | None = None  # images; None passes the batch whole
        self._cuda_graphs = cuda_graphs
        self._ungraphed: Backward = partial(self._backward, self.forward)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each loss's total [L] and count [L]."""
        with autocast(self.device, self.dtype):
            losses = self.model.losses(batch.images, batch.targets, self.recipe.loss)
        totals, counts = zip(*(losses[name] for name in self.model.loss_names), strict=True)
        return torch.stack(totals), torch.stack(counts)

    def compute(self, batch: Batch, weights: Tensor, seed: int) -> BatchResult:
        """`batch` is this process's share. `weights` [L] multiply the losses' totals."""
        return self._within_memory(batch, partial(self._accumulate, weights, seed))

    @torch.no_grad()
    def count_examples(self, batch: Batch, seed: int) -> Tensor:
        """The counts [L] that `compute` would give."""

        def count(micro_batches: list[Batch]) -> Tensor:
            counts = torch.zeros(len(self.model.loss_names), device=self.device)
            for micro_batch in micro_batches:
                seed_device(self.device, seed)
                counts += self.forward(micro_batch)[1]
            return counts

        with memory.restoring(list(self.model.buffers())):
            counts = self._within_memory(batch, count)
        self.group.all_reduce_sum(counts)
        return counts

    def compile(self) -> None:
        """From now on, each new shape of batch compiles the forward and backward passes."""
        check = SelfCheck(self.device, _COMPILED_TOLERANCES, list(self.model.buffers()))
        self._ungraphed = Compiled(self.forward, self._backward, check)
        self._drop_graphs()

    def fit_to_memory(self, batch: Batch) -> None:
        """By estimate, since a CPU that runs out swaps or is killed, and raises nothing."""
        if not len(batch.images):
            return
        one_image = batch.split(1)[0]
        with memory.restoring(list(self.model.buffers())):
            kept = memory.bytes_kept_for_backward(partial(self.forward, one_image), self.model)
        weights = sum(parameter.nbytes for parameter in self.parameters)
        room = memory.free_bytes(self.device) - _COPIES_OF_THE_WEIGHTS * weights
        fitting = max(1, int(room / (_PEAK_PER_KEPT_BYTE * kept)))
        if fitting < len(batch.images):
            self._use_micro_batches(fitting)

    def _within_memory[Result](self, batch: Batch, work: Callable[[list[Batch]], Result]) -> Result:
        """Halves the micro-batches until `work` on them fits."""
        while True:
            micro_batches = batch.split(self._micro_batch)
            with memory.suppress_out_of_memory():
                return work(micro_batches)
            tried = max((len(own.images) for own in micro_batches), default=0)
            if tried <= 1:
                raise FrcnnError(f"{self.device} runs out of memory with a single image; lower imgsz")
            self._use_micro_batches(-(-tried // 2))

    def _use_micro_batches(self, images: int) -> None:
        self._micro_batch = images
        log.warning(
            f"To fit the memory of {self.device}, gradients are accumulated over micro-batches of "
            f"{counted(images, 'image')}"
        )
        self.batch_norm.restore()
        self.model.zero_grad()
        self._drop_graphs()
        torch.cuda.empty_cache()

    def _accumulate(self, weights: Tensor, seed: int, micro_batches: list[Batch]) -> BatchResult:
        def backward(micro_batch: Batch) -> Pass:
            seed_device(self.device, seed)
            return self._fastest(weights, micro_batch.images, *micro_batch.targets)

        if len(micro_batches) == 1 and self.group.world_size == 1:
            totals, counts, gradients = backward(micro_batches[0])
            return BatchResult(totals, counts, self.batch_norm.current(), gradients)

        flat, sums = self._accumulator
        flat.zero_()
        for micro_batch in micro_batches:
            totals, counts, gradients = backward(micro_batch)
            pairs = zip(
                [sums.totals, sums.counts, *sums.gradients], [totals, counts, *gradients], strict=True
            )
            accumulators, terms = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
            torch._foreach_add_(accumulators, terms)
        own_share = sum(len(own.images) for own in micro_batches) / self.recipe.batch
        sums.statistics.copy_(self.batch_norm.current() * own_share)
        self.group.all_reduce_sum(flat)
        return sums

    @cached_property
    def _accumulator(self) -> tuple[Tensor, BatchResult]:
        """One vector to all-reduce, and views of it. The fused optimizer needs the weights' strides."""
        losses = torch.empty(len(self.model.loss_names))
        likes = [losses, losses, self.batch_norm.current(), *self.parameters]
        lengths = [like.numel() for like in likes]
        flat = torch.zeros(sum(lengths), device=self.device)
        totals, counts, statistics, *gradients = (
            part.as_strided(like.shape, like.stride())
            for part, like in zip(flat.split(lengths), likes, strict=True)
        )
        return flat, BatchResult(totals, counts, statistics, [*gradients])

    @cached_property
    def _fastest(self) -> Backward:
        if not self._cuda_graphs:
            return self._ungraphed
        return CudaGraphed(self._ungraphed, self.device, _CALLS_BEFORE_A_GRAPH, list(self.model.buffers()))

    def _drop_graphs(self) -> None:
        vars(self).pop("_fastest", None)

    def _backward(self, forward: Forward, weights: Tensor, images: Tensor, *targets: Tensor) -> Pass:
        for parameter in self.parameters:
            parameter.grad = None
        totals, counts = forward(Batch(images, Targets(*targets)))
        self.scaler.scale((totals * weights).sum()).backward()
        return Pass(totals.detach(), counts, [parameter.grad for parameter in self.parameters])
