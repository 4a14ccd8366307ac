"""Layers in equal forms that the runtimes take faster: convolutions, with no transposes between them."""

from typing import Any

import torch
from timm.layers import LayerNorm2d, Mlp
from timm.models.convnext import ConvNeXtBlock
from torch import Tensor, nn

from frcnn.model.faster_rcnn import FasterRcnn


def rewrite_layers(model: FasterRcnn) -> None:
    block: Any
    for block in list(model.modules()):
        if _has_plain_linear_mlp(block):
            block.use_conv_mlp = True
            block.norm = _ChannelNorm(block.norm)
            block.mlp.fc1 = _as_convolution(block.mlp.fc1)
            block.mlp.fc2 = _as_convolution(block.mlp.fc2)
    for name, layer in list(model.named_modules()):
        if type(layer) is LayerNorm2d:
            model.set_submodule(name, _ChannelNorm(layer))
    if model.head:
        model.head.hidden = _RowsAsMap(*map(_as_convolution, model.head.hidden))


def _has_plain_linear_mlp(block: Any) -> bool:
    if not isinstance(block, ConvNeXtBlock) or block.use_conv_mlp:
        return False
    return type(block.mlp) is Mlp and isinstance(block.norm, nn.LayerNorm)


def _as_convolution(layer: nn.Module) -> nn.Module:
    """A linear layer. In int8 and without VNNI, OpenVINO's convolution is twice as fast as its product."""
    if not isinstance(layer, nn.Linear):
        return layer
    with torch.device("meta"):
        convolution = nn.Conv2d(layer.in_features, layer.out_features, 1)
    convolution.weight = nn.Parameter(layer.weight[:, :, None, None], False)
    convolution.bias = layer.bias
    return convolution


class _RowsAsMap(nn.Sequential):
    def forward(self, rows: Tensor) -> Tensor:
        """[B, R, inputs] -> [B, R, outputs]"""
        return super().forward(rows[None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[0]


class _ChannelNorm(nn.Module):
    """A layer norm over channels. timm's transposes twice, which costs OpenVINO more than the norm."""

    def __init__(self, layer: nn.LayerNorm) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight[:, None, None], False)
        self.bias = nn.Parameter(layer.bias[:, None, None], False)
        self.eps = layer.eps

    def forward(self, maps: Tensor) -> Tensor:
        """[B, C, H, W] -> [B, C, H, W]"""
        centred = maps - maps.mean(1, keepdim=True)
        variance = (centred * centred).mean(1, keepdim=True)
        return centred * (variance + self.eps).rsqrt() * self.weight + self.bias
