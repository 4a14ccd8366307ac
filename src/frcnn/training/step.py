"""One update of the weights and of their running average. It never waits for the device."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from frcnn.compiling import CompiledOrEager
from frcnn.data.loader import Batch
from frcnn.devices import autocast
from frcnn.graphs import Replayed, Results
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.losses import compute_losses
from frcnn.ops.matching import Truth
from frcnn.training.plan import Plan

_MAX_GRADIENT_NORM = 10
# The average spans about this share of the steps so far.
_AVERAGE_SPAN = 0.05
_AVERAGE_STRIDE = 4  # once it spans many steps, every fourth is sample enough


class TrainStep:
    def __init__(
        self, model: FasterRcnn, plan: Plan, device: torch.device, dtype: torch.dtype, graphs: bool = True
    ) -> None:
        recipe = plan.recipe
        frozen = model.eval().backbone.early_layers(recipe.frozen_stride)
        frozen += model.backbone_norms() if recipe.frozen_norms else []
        # What is validated and saved.
        self.average = deepcopy(model).requires_grad_(False).to(device) if recipe.average else model
        self.model = model.to(device).train()
        for layer in frozen:
            layer.training = False
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)

        self.device, self.dtype, self.objective = device, dtype, recipe.objective
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimiser = _optimiser(model, plan)
        self.scaler = torch.GradScaler(device.type, init_scale=1024, enabled=self.dtype == torch.float16)
        self.steps = 0
        self._graphs = graphs
        self._losses_and_gradients = self._replayed(partial(self._backward, self.losses))
        self._weights, self._averages = _changing_tensors(model, self.average)

    def losses(self, batch: Batch) -> Tensor:
        """[4], in the order of `Losses`."""
        return self._losses(self.model, batch)

    @torch.no_grad()
    def validation_loss(self, batches: Sequence[Batch]) -> float:
        """Of the model that is saved. It always draws the same examples, apart from training's draws."""
        modes = {layer: layer.training for layer in self.average.modules()}
        with torch.random.fork_rng(
            [self.device] if self.device.type != "cpu" else [], device_type=self.device.type
        ):
            torch.manual_seed(0)
            losses = [self._losses(self.average.eval(), batch.to(self.device)).sum() for batch in batches]
        for layer, training in modes.items():
            layer.training = training
        return float(torch.stack(losses).mean()) if losses else torch.nan

    def _losses(self, model: FasterRcnn, batch: Batch) -> Tensor:
        with autocast(self.device, self.dtype):
            return torch.stack(compute_losses(model, batch.images, batch.truth, self.objective))

    def compile(self) -> None:
        """From now on, each new shape of batch compiles the forward and backward passes."""
        self._losses_and_gradients = self._replayed(CompiledOrEager(self.losses, self._backward))

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """Trains at `rate` times the peak. Returns the losses [4]. Non-finite ones move no weight."""
        losses, *gradients = self._losses_and_gradients(batch.images, *batch.truth)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.get_total_norm([g for g in gradients if g is not None], foreach=True)
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["peak_lr"]
        # The fused optimiser reads these on the device. It clips by dividing the gradients by the first.
        vars(self.optimiser).update(
            grad_scale=(norm / _MAX_GRADIENT_NORM).clamp(min=1), found_inf=(~norm.isfinite()).float()
        )
        self.optimiser.step()
        self.scaler.update()

        self.steps += 1
        span = 1 + _AVERAGE_SPAN * self.steps
        stride = 1 if span < 2 * _AVERAGE_STRIDE else _AVERAGE_STRIDE
        if self.average is not self.model and self.steps % stride == 0:
            torch._foreach_lerp_(self._averages, self._weights, stride / span)
        # A scaler finds its scale by overflowing, so then the losses alone tell.
        return losses.clone() if self.scaler.is_enabled() else torch.where(norm.isfinite(), losses, torch.nan)

    def _replayed(self, work: Callable[..., Results]) -> Callable[..., Results]:
        return Replayed(work, self.device, after=3) if self._graphs else work

    def _backward(self, compute: Callable[[Batch], Tensor], images: Tensor, *truth: Tensor) -> Results:
        self.optimiser.zero_grad()
        losses = compute(Batch(images, Truth(*truth)))
        self.scaler.scale(losses.sum()).backward()
        return losses.detach(), *(parameter.grad for parameter in self.parameters)


def _optimiser(model: FasterRcnn, plan: Plan) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            lr = plan.backbone_lr if name.startswith("backbone.") else plan.recipe.lr
            groups.setdefault((lr, plan.recipe.weight_decay if parameter.ndim > 1 else 0), []).append(
                parameter
            )
    settings = [{"params": p, "peak_lr": lr, "weight_decay": decay} for (lr, decay), p in groups.items()]
    if plan.recipe.optimiser == "adamw":
        return torch.optim.AdamW(settings, fused=True)
    optimiser = torch.optim.SGD(settings, momentum=0.9, fused=True)
    for parameters in groups.values():  # a skipped first step would leave these uninitialised
        optimiser.state.update({p: {"momentum_buffer": torch.zeros_like(p)} for p in parameters})
    return optimiser


def _changing_tensors(model: nn.Module, average: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    """The weights and norm statistics of both, paired."""
    weights, averages = model.state_dict(), average.state_dict()
    names = [name for name, value in weights.items() if value.is_floating_point()]
    return [weights[name] for name in names], [averages[name] for name in names]
