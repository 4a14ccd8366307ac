"""What both stages' losses are made of. Shapes depend on the batch's alone, and the host reads no value."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from frcnn.model.loss_config import LossConfig
from frcnn.ops.sampling import Sampled


class Loss(NamedTuple):
    """A sum and its count, not yet a mean, so that micro-batches and processes add up exactly."""

    total: Tensor  # []
    examples: Tensor  # []: how many it is a mean over

    def mean(self) -> Tensor:
        """Zero without examples."""
        return self.total / self.examples.clamp(min=1)


Losses = dict[str, Loss]


def class_loss(errors: Tensor, sampled: Sampled) -> Loss:
    """`errors` [B, S]."""
    return _masked_sum(errors, sampled.valid, per=sampled.valid)


def box_loss(
    deltas: Tensor, wanted: Tensor, sampled: Sampled, config: LossConfig, beta: float, weight: float = 1
) -> Loss:
    """Smooth L1 between deltas [B, S, 4], on the positive examples."""
    errors = F.smooth_l1_loss(deltas, wanted, reduction="none", beta=beta).sum(-1)
    per = sampled.positive if config.box_loss_per_positive else sampled.valid
    return _masked_sum(weight * config.box_weight * errors, sampled.positive, per)


def _masked_sum(values: Tensor, mask: Tensor, per: Tensor) -> Loss:
    return Loss(torch.where(mask, values, 0).sum(), per.sum().float())
