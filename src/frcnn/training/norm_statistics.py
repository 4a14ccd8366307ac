"""Batch norm's running statistics, which a forward pass changes before its loss is known."""

import torch
from torch import Tensor, nn


class NormStatistics:
    """Holds those of the last sound step, as one vector."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        buffers = [own for layer in model.modules() if layer.training for own in layer.buffers(recurse=False)]
        running = {id(buffer) for name, buffer in model.named_buffers() if ".running_" in name}
        # The last is there for a model whose norms are all frozen.
        self._tensors = [*(own for own in buffers if id(own) in running), torch.zeros(1, device=device)]
        self._sound = self.now()

    def now(self) -> Tensor:
        return torch.cat(self._tensors)

    def accept(self, values: Tensor, sound: Tensor | bool = True) -> None:
        """`sound` is one flag, which may be on the device."""
        self._sound = torch.where(values.isfinite() & sound, values, self._sound)
        self.restore()

    def restore(self) -> None:
        torch._foreach_copy_(self._tensors, self._sound.split([len(tensor) for tensor in self._tensors]))
