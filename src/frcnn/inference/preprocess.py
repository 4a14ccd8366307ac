"""An image or a tile as the network takes it, and the way back to the original's pixels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.images.decoding import ImageLike
from frcnn.images.large_image import LargeImage
from frcnn.images.resizing import ResizeRule
from frcnn.images.tiling import Window
from frcnn.utils.arrays import Box, Floats


class Prepared(NamedTuple):
    pixels: NDArray[Any]  # [H, W, 3] from 0 to 255, padded
    size: tuple[int, int]  # without the padding
    box: Box  # the part of the original that it shows

    @property
    def original_size(self) -> tuple[int, int]:
        """Of a whole image."""
        return int(self.box[2]), int(self.box[3])

    def in_original(self, boxes: Floats) -> Floats:
        """[..., 4] in the network's pixels -> in the original's."""
        corner, far = np.reshape(self.box, (2, 2))
        shares = boxes / np.tile(self.size, 2)
        return (shares * np.tile(far - corner, 2) + np.tile(corner, 2)).astype(np.float32)


def prepare_image(rule: ResizeRule, source: ImageLike) -> Prepared:
    pixels, original = rule.load(source)
    height, width, _ = pixels.shape
    return Prepared(rule.pad(pixels), (width, height), (0, 0, *original))


def prepare_tile(rule: ResizeRule, image: LargeImage, window: Window) -> Prepared:
    pixels = np.asarray(image.region(window.box, window.size))
    return Prepared(rule.pad(pixels), window.size, window.box)
