"""Batch norm's running statistics, which a forward pass changes before its loss is known."""

import torch
from torch import Tensor, nn


class BatchNormStatistics:
    """Holds those of the last finite step, as one vector."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self._tensors = [
            buffer
            for layer in model.modules()
            for name, buffer in layer.named_buffers(recurse=False)
            if layer.training and name.startswith("running_")
        ]
        self._tensors.append(torch.zeros(1, device=device))  # for a model whose batch norm is all frozen
        self._accepted = self.current()

    def current(self) -> Tensor:
        return torch.cat(self._tensors)

    def accept(self, values: Tensor, finite: Tensor) -> None:
        """Keeps `values` if the step was `finite` []; else goes back to the last ones."""
        self._accepted = torch.where(values.isfinite() & finite, values, self._accepted)
        self.restore()

    def restore(self) -> None:
        torch._foreach_copy_(self._tensors, self._accepted.split([len(tensor) for tensor in self._tensors]))
