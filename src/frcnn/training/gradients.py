"""A batch's gradients: the same whether it passes whole, in pieces, or through several processes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor

from frcnn import memory
from frcnn.compiling import CompiledOrEager
from frcnn.console import counted, log
from frcnn.data.loader import Batch
from frcnn.devices import Hardware, autocast, seed_draws
from frcnn.errors import FrcnnError
from frcnn.graphs import Replayed, Results
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.losses import LOSSES, compute_losses
from frcnn.ops.matching import Truth
from frcnn.team.members import current_team
from frcnn.training.norm_statistics import NormStatistics
from frcnn.weights.presets import Recipe

_PEAK_PER_KEPT_BYTE = 2.0
_COPIES_OF_THE_WEIGHTS = 4  # gradients, their sum, and the optimiser's two means


class Pass(NamedTuple):
    """Of the whole batch."""

    losses: Tensor  # [2, 4], as from `compute_losses`
    statistics: Tensor  # of the norms
    gradients: list[Tensor | None]


class Gradients:
    def __init__(
        self, model: FasterRcnn, recipe: Recipe, hardware: Hardware, scaler: torch.GradScaler, graphs: bool
    ) -> None:
        self.model, self.recipe, self.scaler, self.team = model, recipe, scaler, current_team.get()
        self.device, self.dtype = hardware
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.statistics = NormStatistics(model, self.device)
        self._most_images: int | None = None  # in a piece
        self._graphs = graphs
        self._work: Callable[..., Results] = partial(self._backward, self.losses)

    def losses(self, batch: Batch, model: FasterRcnn | None = None) -> Tensor:
        with autocast(self.device, self.dtype):
            return compute_losses(model or self.model, batch.images, batch.truth, self.recipe.objective)

    def compile(self) -> None:
        """From now on, each new shape of batch compiles the forward and backward passes."""
        self._work = CompiledOrEager(self.losses, self._backward)
        vars(self).pop("_replayed", None)

    def fit_to_memory(self, batch: Batch) -> None:
        """By estimate, since a CPU that runs out swaps or is killed, and raises nothing."""
        if not len(batch.images):
            return
        buffers = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        kept = memory.bytes_kept_for_backward(partial(self.losses, batch.map(lambda p: p[:1])), self.model)
        for buffer, before in buffers:
            buffer.copy_(before)
        room = memory.free_bytes(self.device) - _COPIES_OF_THE_WEIGHTS * sum(
            p.nbytes for p in self.parameters
        )
        if (fitting := max(1, int(room / (_PEAK_PER_KEPT_BYTE * kept)))) < len(batch.images):
            self._lower(fitting)

    def __call__(self, batch: Batch, weights: Tensor, seed: int) -> Pass:
        """`batch` is this process's share. `weights` [4] multiply the summed losses."""
        while True:
            try:
                return self._pass(batch, weights, seed)
            except (RuntimeError, MemoryError) as error:
                if not memory.ran_out(error):
                    raise
            # Out here, the failed pass no longer holds its tensors.
            if (tried := min(self._most_images or len(batch.images), len(batch.images))) <= 1:
                raise FrcnnError(f"{self.device} runs out of memory with a single image; lower imgsz")
            self._lower(-(-tried // 2))

    def _lower(self, most_images: int) -> None:
        self._most_images = most_images
        log.warning(
            f"To fit the memory of {self.device}, each batch passes {counted(most_images, 'image')} at a time"
        )
        self.statistics.restore()
        self.model.zero_grad()
        vars(self).pop("_replayed", None)
        torch.cuda.empty_cache()

    def _pass(self, batch: Batch, weights: Tensor, seed: int) -> Pass:
        def of_piece(piece: Batch) -> Results:
            seed_draws(self.device, seed)
            return self._replayed(weights, piece.images, *piece.truth)

        pieces = batch.pieces(self._most_images)
        if len(pieces) == self.team.size == 1:
            losses, *gradients = of_piece(batch)
            return Pass(losses, self.statistics.now(), gradients)

        flat, (statistics, *sums) = self._sums
        flat.zero_()
        for piece in pieces:
            pairs = [pair for pair in zip(sums, of_piece(piece), strict=True) if pair[1] is not None]
            torch._foreach_add_(*zip(*pairs, strict=True))
        statistics.copy_(self.statistics.now() * (len(batch.images) / self.recipe.batch))
        self.team.add_up(flat)
        return Pass(sums[0], statistics, [*sums[1:]])

    @cached_property
    def _sums(self) -> tuple[Tensor, list[Tensor]]:
        """One vector to exchange, and its parts. The fused optimiser needs each laid out as its weight."""
        models = [self.statistics.now(), torch.empty(2, len(LOSSES)), *self.parameters]
        flat = torch.zeros(sum(model.numel() for model in models), device=self.device)
        parts = flat.split([model.numel() for model in models])
        return flat, [p.as_strided(m.shape, m.stride()) for p, m in zip(parts, models, strict=True)]

    @cached_property
    def _replayed(self) -> Callable[..., Results]:
        return Replayed(self._work, self.device, after=3) if self._graphs else self._work

    def _backward(
        self, compute: Callable[[Batch], Tensor], weights: Tensor, images: Tensor, *truth: Tensor
    ) -> Results:
        for parameter in self.parameters:
            parameter.grad = None
        losses = compute(Batch(images, Truth(*truth)))
        self.scaler.scale((losses[0] * weights).sum()).backward()
        return losses.detach(), *(parameter.grad for parameter in self.parameters)
