"""The one rule by which an image becomes the network's input, in training and in prediction."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from frcnn.images.decoding import ImageLike, load_fitted
from frcnn.images.depth import PixelRange
from frcnn.images.sizes import PADDING_GREY, fitted_size, padded_side
from frcnn.utils.arrays import Floats

# antialiased: Pillow's bilinear filter.
# torchvision: bilinear without antialiasing, with floored sizes and unrounded values.
# stretch: OpenCV's cubic filter, to a square.
ResizeMethod = Literal["antialiased", "torchvision", "stretch"]

_ROWS_AT_ONCE = 16  # few enough to stay in the processor's cache


@dataclass(frozen=True)
class ResizeRule:
    long_side: int
    short_side: int | None = None  # a second limit
    method: ResizeMethod = "antialiased"
    padding: tuple[float, ...] = (PADDING_GREY,) * 3  # RGB
    pixel_range: PixelRange | None = None  # for images of more than 8 bits
    canvas: tuple[int, int] | None = None  # in place of the limits: a width and height to fit, and to pad to

    @property
    def padding_colour(self) -> tuple[int, ...]:
        """For 8-bit images, which training uses."""
        return tuple(map(round, self.padding))

    def size(self, width: int, height: int) -> tuple[int, int]:
        """The width and height that an image is resized to."""
        if self.method == "stretch":
            return self.canvas or (self.long_side, self.long_side)
        if self.canvas:
            scale = min(self.canvas[0] / width, self.canvas[1] / height)
            return max(1, round(width * scale)), max(1, round(height * scale))
        return fitted_size(width, height, self.long_side, self.short_side, floor=self.method == "torchvision")

    def load(self, source: ImageLike) -> tuple[NDArray[Any], tuple[int, int]]:
        """The resized image [H, W, 3] from 0 to 255, and the upright original's width and height."""
        fit = self.size if self.method == "antialiased" else None
        image, original = load_fitted(source, fit, self.pixel_range)
        size = self.size(*original)
        pixels = np.asarray(image)
        if image.size == size:
            return pixels, original
        if self.method == "torchvision":
            return _interpolated(pixels, size, _linear, reach=1), original
        return _interpolated(pixels, size, _cubic, reach=2).round().clip(0, 255), original

    def pad(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """[H, W, 3], padded at the bottom and right to sides that every stride divides."""
        height, width, _ = pixels.shape
        across, down = map(padded_side, self.canvas or (width, height))
        if (across, down) == (width, height):
            return pixels
        dtype = np.float32 if self.method == "torchvision" else np.uint8
        padded = np.empty((down, across, 3), dtype)
        padded[:height, :width] = pixels
        padded[height:] = self.padding
        padded[:, width:] = self.padding
        return padded


_Kernel = Callable[[Floats], Floats]  # from a distance in pixels to a weight


def _linear(distance: Floats) -> Floats:
    return 1 - distance


def _cubic(distance: Floats) -> Floats:
    near = (1.25 * distance - 2.25) * distance**2 + 1
    far = -0.75 * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)


def _interpolated(pixels: NDArray[Any], size: tuple[int, int], kernel: _Kernel, reach: int) -> Floats:
    """[H, W, 3] -> [height, width, 3]. Pillow has no filter without antialiasing."""
    old_height, old_width, _ = pixels.shape
    width, height = size
    rows = pixels.reshape(old_height, -1)  # whole rows vectorise, where three channels do not
    row_taps = list(_taps(old_height, height, kernel, reach))
    column_taps = [
        ((3 * source[:, None] + np.arange(3)).ravel(), weight.repeat(3))
        for source, weight in _taps(old_width, width, kernel, reach)
    ]
    resized = np.zeros((height, 3 * width), np.float32)
    for top in range(0, height, _ROWS_AT_ONCE):
        band = slice(top, top + _ROWS_AT_ONCE)
        blended: Any = sum(rows[source[band]] * weight[band, None] for source, weight in row_taps)
        for source, weight in column_taps:
            resized[band] += blended.take(source, axis=1, mode="clip") * weight
    return resized.reshape(height, width, 3)


def _taps(old: int, new: int, kernel: _Kernel, reach: int) -> Iterable[tuple[NDArray[Any], Floats]]:
    """Along one axis, for each tap of the filter: the old pixel [new] that it reads, and its weight [new]."""
    centres = ((np.arange(new) + 0.5) * np.float32(old / new) - 0.5).astype(np.float32)
    for offset in range(1 - reach, 1 + reach):
        source = np.floor(centres) + offset
        yield source.clip(0, old - 1).astype(int), kernel(np.abs(centres - source))
