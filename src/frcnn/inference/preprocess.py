"""An image as the network takes it: resized and padded in the way that the model was trained."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from frcnn.data.images import load_fitted
from frcnn.data.large_image import LargeImage
from frcnn.data.tiling import Window
from frcnn.model.spec import ModelSpec
from frcnn.structures import Box, Floats, ImageLike, padded_side


class Prepared(NamedTuple):
    pixels: NDArray[Any]  # [H, W, 3] from 0 to 255, padded
    size: tuple[int, int]  # without the padding
    box: Box  # the part of the original that it shows

    def in_original(self, boxes: Floats) -> Floats:
        """[..., 4] in the network's pixels -> in the original's."""
        corner, far = np.reshape(self.box, (2, 2))
        return (boxes / np.tile(self.size, 2) * np.tile(far - corner, 2) + np.tile(corner, 2)).astype(
            np.float32
        )


def prepare_image(spec: ModelSpec, source: ImageLike) -> Prepared:
    image, original = load_fitted(source, spec.input_size if spec.resize == "antialiased" else None)
    width, height = spec.input_size(*original)
    values = np.asarray(image)
    if image.size != (width, height) and spec.resize == "torchvision":  # it rounds nothing
        values = _interpolated(values, width, height, "bilinear")
    elif image.size != (width, height):  # stretched, as by OpenCV's INTER_CUBIC
        values = _interpolated(values, width, height, "bicubic").round().clip(0, 255)
    return Prepared(_padded(spec, values), (width, height), (0, 0, *original))


def prepare_tile(spec: ModelSpec, image: LargeImage, window: Window) -> Prepared:
    return Prepared(_padded(spec, np.asarray(image.region(window.box, window.size))), window.size, window.box)


def _padded(spec: ModelSpec, values: NDArray[Any]) -> NDArray[Any]:
    height, width, _ = values.shape
    if (padded_side(height), padded_side(width)) == (height, width):
        return values
    fill = np.array(spec.padding, np.float32 if spec.resize == "torchvision" else np.uint8)
    pixels = np.empty((padded_side(height), padded_side(width), 3), fill.dtype)
    pixels[:height, :width], pixels[height:], pixels[:, width:] = values, fill, fill
    return pixels


def _interpolated(values: NDArray[Any], width: int, height: int, mode: str) -> NDArray[Any]:
    planes = torch.from_numpy(values.astype(np.float32))[None].permute(0, 3, 1, 2)
    return F.interpolate(planes, (height, width), mode=mode)[0].permute(1, 2, 0).numpy()
