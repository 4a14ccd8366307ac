"""A timm model that is a plain chain of layers, read at layers chosen by name."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from frcnn.model.timm_models import Pretrained, create_timm_model

_PROBE_SIDE = 64


class TappedBackbone(nn.Module):
    def __init__(self, name: str, taps: Sequence[str], pretrained: Pretrained | None = None) -> None:
        super().__init__()
        layers = dict(_chain(create_timm_model(name, pretrained)))
        self.taps = [list(layers).index(tap) for tap in taps]
        self.body = nn.Sequential(*list(layers.values())[: self.taps[-1] + 1])
        with torch.no_grad():
            blank = torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE)
            _, *outputs = accumulate(self.body, lambda maps, layer: layer(maps), initial=blank)
        self.channels = [outputs[tap].shape[1] for tap in self.taps]
        self._strides = [_PROBE_SIDE // output.shape[2] for output in outputs]

    def forward(self, images: Tensor) -> list[Tensor]:
        """[B, 3, H, W] -> each tapped layer's output."""
        tapped = []
        for place, layer in enumerate(self.body):
            images = layer(images)
            if place in self.taps:
                tapped.append(images)
        return tapped

    def early_layers(self, stride: int) -> list[nn.Module]:
        """The layers that produce the maps up to `stride`."""
        early = (layer for layer, own in zip(self.body, self._strides, strict=True) if own <= stride)
        return [part for layer in early for part in layer.modules()]


def _chain(model: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in model.named_children():
        if type(child) is nn.Sequential:
            yield from _chain(child, f"{prefix}{name}.")
        else:
            yield prefix + name, child
