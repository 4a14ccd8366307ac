"""One update of the weights and of their EMA. On a CPU or on CUDA, it never waits for the device."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from frcnn.model.faster_rcnn import FasterRcnn
from frcnn.runtime.devices import Hardware, autocast, seed_device
from frcnn.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from frcnn.training.ema import ModelEma
from frcnn.training.gradients import Gradients
from frcnn.training.loader import Batch
from frcnn.training.optimizer import build_optimizer, clipped_step
from frcnn.training.plan import Plan
from frcnn.weights.model_file import Tensors, with_prefix, without_prefix
from frcnn.weights.presets import Recipe

_COUNT_SPAN = 10  # steps


class TrainStep:
    def __init__(
        self,
        model: FasterRcnn,
        plan: Plan,
        hardware: Hardware,
        group: ProcessGroup = SINGLE_PROCESS,
        seed: int = 0,
        cuda_graphs: bool = False,
    ) -> None:
        self.hardware = hardware
        self.recipe = plan.recipe
        self.seed = seed
        frozen = _layers_to_freeze(model, plan.recipe)
        self.model = model.to(hardware.device).train()
        for layer in frozen:
            layer.training = False
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)
        self.ema = ModelEma(model) if plan.recipe.ema else None
        self.optimizer = build_optimizer(model, plan)
        self.scaler = torch.GradScaler(hardware.device.type, 1024, enabled=hardware.dtype == torch.float16)
        self.gradients = Gradients(model, plan.recipe, hardware, group, self.scaler, cuda_graphs)
        # Each loss is divided by its usual number of examples in a batch. The batch's own number would be
        # known only after every micro-batch had passed, in every process.
        self._usual_counts = torch.ones(len(model.loss_names), device=hardware.device)
        self.scaler.scale(self._usual_counts)  # makes its state, in a process without images too

    @property
    def saved_model(self) -> FasterRcnn:
        """What is validated and saved."""
        return self.ema.model if self.ema else self.model

    def __call__(self, batch: Batch, step: int, lr_scale: float) -> dict[str, Tensor]:
        """Takes step number `step`, from 0, and returns its mean losses. Non-finite ones change nothing."""
        seed = hash((self.seed, step)) % 2**63  # so there is no random state to save
        if step == 0:
            self._usual_counts = self.gradients.count_examples(batch, seed)
        result = self.gradients.compute(batch, 1 / self._usual_counts.clamp(min=1), seed)

        for parameter, gradient in zip(self.gradients.parameters, result.gradients, strict=True):
            parameter.grad = gradient
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.get_total_norm([gradient for gradient in result.gradients if gradient is not None])
        finite = (norm + result.totals.sum()).isfinite()
        for group in self.optimizer.param_groups:
            group["lr"] = lr_scale * group["peak_lr"]
        clipped_step(self.optimizer, norm, finite)
        self.scaler.update()

        self.gradients.batch_norm.accept(result.statistics, finite)
        self._usual_counts = self._usual_counts.lerp(result.counts, 1 / min(step + 1, _COUNT_SPAN))
        if self.ema:
            self.ema.update(step + 1)

        losses = result.totals / result.counts.clamp(min=1)
        if not self.scaler.is_enabled():  # a scaler finds its scale by overflowing, which is no fault
            losses = torch.where(finite, losses, torch.nan)
        return dict(zip(self.model.loss_names, losses.unbind(), strict=True))

    @torch.no_grad()
    def validation_loss(self, batches: Sequence[Batch]) -> float:
        """Of the saved model. It always samples the same anchors and RoIs."""
        if not batches:
            return torch.nan
        model = self.saved_model
        modes = {layer: layer.training for layer in model.modules()}
        model.eval()
        seed_device(self.hardware.device, 0)
        means = []
        for batch in batches:
            with autocast(*self.hardware):
                losses = model.losses(*batch.to(self.hardware.device), self.recipe.loss)
            means += [loss.mean() for loss in losses.values()]
        for layer, training in modes.items():
            layer.training = training
        return float(torch.stack(means).sum()) / len(batches)

    def state_dict(self) -> Tensors:
        """As of the last whole step, under the checkpoint's names."""
        self.gradients.batch_norm.restore()
        state = with_prefix("model", self.model.state_dict()) | {"usual_counts": self._usual_counts}
        if self.ema:
            state |= with_prefix("average", self.ema.model.state_dict())
        for name, parameter in self.model.named_parameters():
            state |= with_prefix(f"optimiser.{name}", self.optimizer.state.get(parameter, {}))
        if scaling := self.scaler.state_dict():
            state["loss_scale"] = torch.tensor([scaling["scale"], scaling["_growth_tracker"]])
        return state

    def load_state_dict(self, state: Tensors) -> None:
        """All but the model's own weights, which it was built with."""
        device = self.hardware.device
        self._usual_counts = state["usual_counts"].to(device, copy=True)
        if self.ema:
            self.ema.model.load_state_dict(without_prefix("average", state))
        for name, parameter in self.model.named_parameters():
            for key, value in without_prefix(f"optimiser.{name}", state).items():
                like = parameter if value.shape == parameter.shape else value  # for its memory format
                self.optimizer.state[parameter][key] = torch.empty_like(like, device=device).copy_(value)
        if "loss_scale" in state and self.scaler.is_enabled():
            scale, steady_steps = state["loss_scale"].tolist()
            saved = {"scale": scale, "_growth_tracker": steady_steps}
            self.scaler.load_state_dict(self.scaler.state_dict() | saved)


def _layers_to_freeze(model: FasterRcnn, recipe: Recipe) -> list[nn.Module]:
    layers = model.eval().backbone.early_layers(recipe.frozen_stride)
    if recipe.frozen_batch_norm:
        layers += model.backbone_batch_norms()
    return layers
