"""Winograd's F(4x4, 3x3) convolution, for prediction in float32 on a CPU.

A 4x4 tile of outputs takes 36 products for each pair of channels, where the direct form takes 144.
See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2015.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_TILE = 4
_PATCH = 6  # the inputs that a tile reads, across
_TILES_AT_ONCE = 256  # few enough to stay in the processor's cache
_FEWEST_CHANNELS = 128  # with fewer, the transforms cost what the products save

# Along one axis, from interpolation at 0, 1, -1, 2, -2 and infinity.
_OF_INPUTS: list[list[float]] = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_OF_WEIGHTS: list[list[float]] = [
    [1 / 4, 0, 0],
    [-1 / 6, -1 / 6, -1 / 6],
    [-1 / 6, 1 / 6, -1 / 6],
    [1 / 24, 1 / 12, 1 / 6],
    [1 / 24, -1 / 12, 1 / 6],
    [0, 0, 1],
]
_TO_OUTPUTS: list[list[float]] = [
    [1, 1, 1, 1, 1, 0],
    [0, 1, -1, 2, -2, 0],
    [0, 1, 1, 4, 4, 0],
    [0, 1, -1, 8, -8, 1],
]
_EVERY_OUTPUT = _PATCH + 1  # the product at the points (1, 1), which each output takes once


def gains_from_winograd(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and (layer.kernel_size, layer.padding, layer.padding_mode) == ((3, 3), (1, 1), "zeros")
        and (layer.stride, layer.dilation, layer.groups) == ((1, 1), (1, 1), 1)
        and min(layer.in_channels, layer.out_channels) >= _FEWEST_CHANNELS
    )


class WinogradConv(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.of_inputs = _for_both_axes(_OF_INPUTS)  # [36, 36]
        self.to_outputs = _for_both_axes(_TO_OUTPUTS)  # [16, 36]
        weights = layer.weight.detach().permute(2, 3, 1, 0).flatten(0, 1)
        self.weights = torch.tensordot(_for_both_axes(_OF_WEIGHTS), weights, 1)  # [36, in, out]
        self.bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias.detach()

    def forward(self, maps: Tensor) -> Tensor:
        """[B, in, H, W] -> [B, out, H, W], channels last in memory."""
        batch, channels, height, width = maps.shape
        padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % _TILE, 1, 1 + -height % _TILE))
        result = maps.new_empty(batch, padded.shape[1] - 2, padded.shape[2] - 2, len(self.bias))
        inputs = padded.flatten(0, 2)
        outputs = result.flatten(0, 2)
        for read, written in zip(_tiles(padded, _PATCH), _tiles(result, _TILE), strict=True):
            patches = inputs.index_select(0, read.flatten()).view(_PATCH**2, -1)
            products = (self.of_inputs @ patches).view(_PATCH**2, -1, channels) @ self.weights
            products[_EVERY_OUTPUT] += self.bias
            tiles = self.to_outputs @ products.flatten(1)
            outputs.index_copy_(0, written.flatten(), tiles.view(written.numel(), -1))
        return result[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _for_both_axes(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32)
    return torch.kron(matrix, matrix)


def _tiles(maps: Tensor, side: int) -> tuple[Tensor, ...]:
    """Of maps [B, H, W, C], the cells of each tile's square: [side * side, tiles], some tiles at a time."""
    cells = torch.arange(maps.shape[:3].numel()).view(maps.shape[:3])
    squares = cells.unfold(1, side, _TILE).unfold(2, side, _TILE)
    return squares.reshape(-1, side * side).T.split(_TILES_AT_ONCE, 1)
