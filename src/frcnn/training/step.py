"""One update of the weights and of their running average. It never waits for the device."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from frcnn.console import log
from frcnn.data.loader import Batch
from frcnn.devices import autocast
from frcnn.errors import first_line
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.losses import compute_losses
from frcnn.training.plan import Plan

_MAX_GRADIENT_NORM = 10
# The average spans about this share of the steps so far.
_AVERAGE_SPAN = 0.05


class TrainStep:
    def __init__(self, model: FasterRcnn, plan: Plan, device: torch.device, dtype: torch.dtype) -> None:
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
        self._gradients: Callable[[Batch], Tensor] = partial(self._backward, self.losses)
        self._weights, self._averages = _changing_tensors(model, self.average)

    def losses(self, batch: Batch) -> Tensor:
        """[4], in the order of `Losses`."""
        with autocast(self.device, self.dtype):
            return torch.stack(compute_losses(self.model, batch.images, batch.truth, self.objective))

    def compile(self, batch: Batch) -> bool:
        """Compiles the forward and backward passes, which CUDA then replays as graphs."""
        mode = "reduce-overhead" if self.device.type == "cuda" else None
        compiled = partial(self._backward, torch.compile(self.losses, mode=mode, dynamic=False))
        try:
            for _ in range(3):  # build, record, replay
                compiled(batch)
        except Exception as error:  # any toolchain fault: the eager step gives the same result
            log.warning(f"Could not compile the step, so it runs eagerly: {first_line(error)}")
            return False
        self._gradients = compiled
        return True

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """Trains at `rate` times the peak. Returns the losses [4]. Non-finite ones move no weight."""
        losses = self._gradients(batch)
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.clip_grad_norm_(self.parameters, _MAX_GRADIENT_NORM, foreach=True)
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["peak_lr"]
        if not self.scaler.is_enabled():
            # The fused optimiser reads this flag on the device; a scaler sets it by itself.
            self.optimiser.found_inf = (~norm.isfinite()).float()  # type: ignore[attr-defined]
            losses = torch.where(norm.isfinite(), losses, torch.nan)
        self.scaler.step(self.optimiser)
        self.scaler.update()

        self.steps += 1
        if self.average is not self.model:
            torch._foreach_lerp_(self._averages, self._weights, 1 / (1 + _AVERAGE_SPAN * self.steps))
        return losses

    def _backward(self, compute: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        self.optimiser.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()
        losses = compute(batch)
        self.scaler.scale(losses.sum()).backward()
        return losses.detach().clone()  # the next replay of a graph overwrites its outputs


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
