"""An image that is read a region at a time, because a second copy might not fit in memory."""

import math

import numpy as np
from PIL import Image

from frcnn.images import decoding
from frcnn.images.decoding import ImageLike
from frcnn.images.depth import PixelRange
from frcnn.images.orientation import orientation_of, swapped, upright
from frcnn.utils.arrays import Box

_CHUNK = 4096  # stored pixels across, converted at a time


class LargeImage:
    def __init__(self, source: ImageLike, scale: float = 1, pixel_range: PixelRange | None = None) -> None:
        """Decodes the image. `scale` is the finest that regions will be asked for at."""
        with decoding.opened(source, pixel_range) as image:
            self._orientation = orientation_of(image)
            self._stored_size = image.size
            drafted = None
            if image is not source:
                drafted = image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
            self._decoded_scale = drafted[1][2] / self._stored_size[0] if drafted else 1
            image.load()
            self._image = image
        self.size = swapped(self._stored_size, self._orientation)

    def region(self, box: Box, size: tuple[int, int]) -> Image.Image:
        """The part `box` of the upright image, as RGB of `size`."""
        left, top, right, bottom = self._stored(box)
        width, height = swapped(size, self._orientation)
        across, down = (right - left) / width, (bottom - top) / height
        result = Image.new("RGB", (width, height))
        step = max(1, int(_CHUNK / max(across, down)))
        for y in range(0, height, step):
            for x in range(0, width, step):
                w, h = min(step, width - x), min(step, height - y)
                part = (left + x * across, top + y * down, left + (x + w) * across, top + (y + h) * down)
                result.paste(self._resampled(part, (w, h)), (x, y))
        return upright(result, self._orientation)

    def _stored(self, box: Box) -> Box:
        corners = np.reshape(box, (2, 2))[:, :: -1 if self._orientation >= 5 else 1]
        mirrored = [self._orientation in (2, 3, 7, 8), self._orientation in (3, 4, 6, 7)]
        corners = np.where(mirrored, (self._stored_size - corners)[::-1], corners) * self._decoded_scale
        left, top, right, bottom = corners.ravel().tolist()
        return left, top, right, bottom

    def _resampled(self, box: Box, size: tuple[int, int]) -> Image.Image:
        reach = (box[2] - box[0]) / size[0] + 1  # of the filter
        corners = np.reshape(box, (2, 2))
        outer = np.clip(np.round(corners + np.array([[-reach], [reach]])), 0, self._image.size).astype(int)
        part = decoding.as_rgb(self._image.crop(tuple(outer.ravel().tolist())))
        inner = np.clip(corners - outer[0], 0, part.size)
        return part.resize(size, Image.Resampling.BILINEAR, tuple(inner.ravel().tolist()))
