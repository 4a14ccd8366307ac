"""One update of the weights and of their running average. It never waits for the device."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from frcnn.data.loader import Batch
from frcnn.devices import Hardware, seed_draws
from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.model.losses import LOSSES, mean_losses
from frcnn.training.gradients import Gradients
from frcnn.training.plan import Plan
from frcnn.weights.model_file import with_prefix, without_prefix

_MAX_GRADIENT_NORM = 10
# The average spans about this share of the steps so far.
_AVERAGE_SPAN = 0.05
_AVERAGE_STRIDE = 4  # once it spans many steps, every fourth is sample enough
_COUNT_SPAN = 10  # steps


class TrainStep:
    def __init__(
        self,
        model: FasterRcnn,
        plan: Plan,
        device: torch.device,
        dtype: torch.dtype,
        graphs: bool = True,
        seed: int = 0,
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

        self.device, self.seed, self.steps = device, seed, 0
        self.optimiser = _optimiser(model, plan)
        self.scaler = torch.GradScaler(device.type, init_scale=1024, enabled=dtype == torch.float16)
        self.gradients = Gradients(model, recipe, Hardware(device, dtype), self.scaler, graphs)
        # Each loss is divided by its usual number of examples in a batch. The batch's own number would be
        # known only after every piece of it had passed, in every process.
        self._usual_counts = torch.ones(len(LOSSES), device=device)
        self.scaler.scale(self._usual_counts)  # makes its state, in a process without images too
        self._weights, self._averages = _changing_tensors(model, self.average)

    @torch.no_grad()
    def validation_loss(self, batches: Sequence[Batch]) -> float:
        """Of the model that is saved. It always draws the same examples."""
        modes = {layer: layer.training for layer in self.average.modules()}
        seed_draws(self.device, 0)
        sums = (self.gradients.losses(batch.to(self.device), self.average.eval()) for batch in batches)
        losses = [mean_losses(own).sum() for own in sums]
        for layer, training in modes.items():
            layer.training = training
        return float(torch.stack(losses).mean()) if losses else torch.nan

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """Trains at `rate` times the peak. Returns the losses [4]. Non-finite ones change nothing."""
        seed = hash((self.seed, self.steps)) % 2**63  # so there is no random state to save
        if not self.steps:
            self._usual_counts = self.gradients(batch, torch.zeros_like(self._usual_counts), seed)[0][
                1
            ].clone()
            self.gradients.statistics.restore()
        sums, statistics, gradients = self.gradients(batch, 1 / self._usual_counts.clamp(min=1), seed)
        for parameter, gradient in zip(self.gradients.parameters, gradients, strict=True):
            parameter.grad = gradient
        self.scaler.unscale_(self.optimiser)
        norm = nn.utils.get_total_norm([g for g in gradients if g is not None], foreach=True)
        sound = (norm + sums.sum()).isfinite()
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["peak_lr"]
        # The fused optimiser reads these on the device. It clips by dividing the gradients by the first.
        vars(self.optimiser).update(
            grad_scale=(norm / _MAX_GRADIENT_NORM).clamp(min=1), found_inf=(~sound).float()
        )
        self.optimiser.step()
        self.scaler.update()
        self.gradients.statistics.accept(statistics, sound)

        self.steps += 1
        self._usual_counts = self._usual_counts.lerp(sums[1], 1 / min(self.steps, _COUNT_SPAN))
        span = 1 + _AVERAGE_SPAN * self.steps
        stride = 1 if span < 2 * _AVERAGE_STRIDE else _AVERAGE_STRIDE
        if self.average is not self.model and self.steps % stride == 0:
            torch._foreach_lerp_(self._averages, self._weights, stride / span)
        # A scaler finds its scale by overflowing, so then the losses alone tell.
        losses = mean_losses(sums)
        return losses if self.scaler.is_enabled() else torch.where(sound, losses, torch.nan)

    def state(self) -> dict[str, Tensor]:
        """As of the last whole step."""
        self.gradients.statistics.restore()
        state = with_prefix("model", self.model.state_dict()) | {"usual_counts": self._usual_counts}
        if self.average is not self.model:
            state |= with_prefix("average", self.average.state_dict())
        for name, parameter in self.model.named_parameters():
            state |= with_prefix(f"optimiser.{name}", self.optimiser.state.get(parameter, {}))
        if scaling := self.scaler.state_dict():
            state["loss_scale"] = torch.tensor([scaling["scale"], scaling["_growth_tracker"]])
        return state

    def load_state(self, state: dict[str, Tensor], steps: int) -> None:
        """All but the model's own weights, which it was built with."""
        self.steps, self._usual_counts = steps, state["usual_counts"].to(self.device, copy=True)
        if self.average is not self.model:
            self.average.load_state_dict(without_prefix("average", state))
        for name, parameter in self.model.named_parameters():
            for key, value in without_prefix(f"optimiser.{name}", state).items():
                like = parameter if value.shape == parameter.shape else value
                self.optimiser.state[parameter][key] = torch.empty_like(like, device=self.device).copy_(value)
        if "loss_scale" in state and self.scaler.is_enabled():
            scale, steady = state["loss_scale"].tolist()
            self.scaler.load_state_dict(
                self.scaler.state_dict() | {"scale": scale, "_growth_tracker": steady}
            )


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
