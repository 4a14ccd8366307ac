"""An image as the network takes it: resized and padded in the way that the model was trained."""

import os
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from frcnn.data.images import load_fitted
from frcnn.model.spec import ModelSpec
from frcnn.structures import PADDING_GREY, ImageLike, padded_side


class Prepared(NamedTuple):
    pixels: NDArray[Any]  # [H, W, 3] from 0 to 255, padded
    size: tuple[int, int]  # without the padding
    original: tuple[int, int]
    file: str | None


def prepare_image(source: ImageLike, spec: ModelSpec) -> Prepared:
    image, original = load_fitted(source, spec.input_size if spec.resize == "antialiased" else None)
    width, height = spec.input_size(*original)
    values = np.asarray(image)
    fill: NDArray[Any] = np.full(3, PADDING_GREY, np.uint8)
    if spec.resize == "torchvision":  # it rounds nothing, and pads with zero after normalising
        values, fill = (
            _interpolated(values, width, height, "bilinear"),
            255 * np.array(spec.pixel_mean, np.float32),
        )
    elif spec.resize == "stretch":  # as OpenCV's INTER_CUBIC
        values = _interpolated(values, width, height, "bicubic").round().clip(0, 255)
    pixels = np.empty((padded_side(height), padded_side(width), 3), fill.dtype)
    pixels[:height, :width], pixels[height:], pixels[:, width:] = values, fill, fill
    return Prepared(
        pixels, (width, height), original, str(source) if isinstance(source, str | os.PathLike) else None
    )


def _interpolated(values: NDArray[Any], width: int, height: int, mode: str) -> NDArray[Any]:
    planes = torch.from_numpy(values.astype(np.float32))[None].permute(0, 3, 1, 2)
    return F.interpolate(planes, (height, width), mode=mode)[0].permute(1, 2, 0).numpy()
