"""The optimizer, with gradient clipping and the skipping of non-finite steps."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.training.plan import Plan

MAX_GRADIENT_NORM = 10


def build_optimizer(model: FasterRcnn, plan: Plan) -> Optimizer:
    """Each group also holds its `peak_lr`."""
    recipe = plan.recipe
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            lr = plan.backbone_lr if name.startswith("backbone.") else recipe.lr
            weight_decay = recipe.weight_decay if parameter.ndim > 1 else 0
            groups.setdefault((lr, weight_decay), []).append(parameter)
    settings = [{"params": own, "peak_lr": lr, "weight_decay": decay} for (lr, decay), own in groups.items()]
    if recipe.optimizer == "adamw":
        optimizer: Optimizer = torch.optim.AdamW(settings, betas=(0.9, recipe.beta2), fused=True)
    else:
        optimizer = torch.optim.SGD(settings, momentum=0.9, fused=True)
        for parameters in groups.values():  # a skipped first step would leave these uninitialised
            optimizer.state.update({own: {"momentum_buffer": torch.zeros_like(own)} for own in parameters})
    return optimizer


def clipped_step(optimizer: Optimizer, norm: Tensor, finite: Tensor) -> None:
    """Clips the gradients, whose total norm is `norm` [], and steps. Unless `finite` [], nothing changes."""
    kind: Any = type(optimizer)
    if honours_flags(kind, norm.device):
        _flagged_step(optimizer, divisor=(norm / MAX_GRADIENT_NORM).clamp(min=1), skip=~finite)
    elif finite.item():
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        nn.utils.clip_grads_with_norm_(parameters, MAX_GRADIENT_NORM, norm)
        optimizer.step()


@cache
def honours_flags(kind: Any, device: torch.device) -> bool:
    """Whether `_flagged_step` works, found by trying: on MPS, some torch versions ignore the flags."""

    def moved(divisor: float, skip: bool) -> float:
        weight = torch.zeros(1, device=device, requires_grad=True)
        optimizer = kind([weight], lr=1, fused=True)
        weight.grad = torch.ones_like(weight)
        _flagged_step(optimizer, torch.tensor(divisor, device=device), torch.tensor(skip, device=device))
        return -weight.item()

    try:
        # A divisor this large shrinks even Adam's step, whose size is otherwise the learning rate.
        return moved(1.0, skip=True) == 0 and moved(1e12, skip=False) < 0.01 < moved(1.0, skip=False)
    except RuntimeError:
        return False


def _flagged_step(optimizer: Optimizer, divisor: Tensor, skip: Tensor) -> None:
    """A fused optimizer reads these flags on the device, as for GradScaler, so the host need not wait."""
    vars(optimizer).update(grad_scale=divisor, found_inf=skip.float())
    optimizer.step()
