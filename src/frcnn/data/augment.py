"""Training pictures: images scaled, mirrored, recoloured and pasted on a canvas of one fixed size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageEnhance

from frcnn.data.dataset import Kind, Sample
from frcnn.data.image_cache import ImageCache
from frcnn.structures import PADDING_GREY, Bools, Floats, Ints, Pixels, Sizing, fitted_size

SCALE_RANGE = (1 / 1.3, 1.3)
_COLOUR = 0.2
# An object that a cut leaves less of than this is hard to name, and is ignored.
_LEAST_VISIBLE = 0.4

Region = tuple[int, int, int, int]


class Example(NamedTuple):
    pixels: Pixels  # [H, W, 3]
    boxes: Floats  # [N, 4]
    labels: Ints  # [N]
    ignored: Bools  # [N]


@dataclass
class Augmenter:
    samples: list[Sample]
    image_size: int  # the long side before the random scale
    canvas: tuple[int, int]  # width and height
    flip: bool
    # If given, images are only resized by this rule and mirrored, and each keeps its own shape.
    plain_size: Sizing | None = None

    def __post_init__(self) -> None:
        self._images = ImageCache(self.samples, self.plain_size or self._largest_shown)

    def size(self, sample: Sample) -> tuple[int, int]:
        """The width and height of its examples."""
        return self.plain_size(sample.width, sample.height) if self.plain_size else self.canvas

    def example(self, indices: Sequence[int], rng: np.random.Generator) -> Example:
        """Of one sample, or a mosaic of four."""
        if self.plain_size:
            sample = self.samples[indices[0]]
            image = self._images[sample]
            boxes = sample.boxes * np.tile(np.divide(image.size, (sample.width, sample.height)), 2).astype(
                np.float32
            )
            labels, ignored = sample.labels, sample.kinds != Kind.PLAIN
        else:
            image, boxes, labels, ignored = self._composed(indices, rng)
        if self.flip and rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            boxes[:, [0, 2]] = image.width - boxes[:, [2, 0]]
        return Example(np.asarray(image), boxes, labels, ignored)

    def _composed(
        self, indices: Sequence[int], rng: np.random.Generator
    ) -> tuple[Image.Image, Floats, Ints, Bools]:
        """In a mosaic, the first image gets the largest tile."""
        width, height = self.canvas
        regions = [(0, 0, width, height)]
        if len(indices) > 1:
            x, y = (rng.uniform(0.25, 0.75, 2) * self.canvas).astype(int).tolist()
            regions = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
            regions.sort(key=lambda r: (r[2] - r[0]) * (r[3] - r[1]), reverse=True)
        canvas = Image.new("RGB", self.canvas, (PADDING_GREY,) * 3)
        tiles = [self._paste(i, canvas, region, rng) for i, region in zip(indices, regions, strict=True)]
        boxes, labels, ignored = (np.concatenate(column) for column in zip(*tiles, strict=True))
        return canvas, boxes, labels, ignored

    def _paste(
        self, index: int, canvas: Image.Image, region: Region, rng: np.random.Generator
    ) -> tuple[Floats, Ints, Bools]:
        sample = self.samples[index]
        image = self._images[sample]
        original = np.array([sample.width, sample.height])
        scale = self.image_size / original.max() * np.exp(rng.uniform(*np.log(SCALE_RANGE)))
        scaled = np.maximum(original * scale, 1)
        room = np.subtract(region[2:], region[:2])
        size = np.minimum(scaled, room).astype(int)
        cut = rng.random(2) * (scaled - size)  # where the visible part starts in the scaled image
        corner = region[:2] + rng.integers(room - size + 1)

        window = np.tile(image.size / scaled, 2) * [*cut, *(cut + size)]
        window = np.minimum(window, image.size * 2)
        tile = image.resize(tuple(size.tolist()), Image.Resampling.BILINEAR, tuple(window.tolist()))
        canvas.paste(_recoloured(tile, rng), tuple(corner.tolist()))

        boxes, keep, mostly_cut = cut_boxes(
            sample.boxes * np.tile(scaled / original, 2) - np.tile(cut, 2), size
        )
        ignored = (sample.kinds != Kind.PLAIN) | mostly_cut
        return (boxes + np.tile(corner, 2)).astype(np.float32)[keep], sample.labels[keep], ignored[keep]

    def _largest_shown(self, width: int, height: int) -> tuple[int, int]:
        return fitted_size(width, height, min(round(self.image_size * SCALE_RANGE[1]), max(width, height)))


def cut_boxes(whole: NDArray[Any], size: ArrayLike) -> tuple[Floats, Bools, Bools]:
    """Boxes [N, 4] cut to a picture of `size`; which are visible at all; and which too little to be named."""
    boxes = whole.clip(0, np.tile(size, 2)).astype(np.float32)
    visible = (boxes[:, 2:] - boxes[:, :2]).prod(1) / (whole[:, 2:] - whole[:, :2]).prod(1)
    return boxes, visible > 0, visible < _LEAST_VISIBLE


def _recoloured(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Changes brightness, contrast and saturation. Hue stays: it often tells classes apart."""
    brightness, contrast, saturation = 1 + rng.uniform(-_COLOUR, _COLOUR, 3)
    levels = (brightness * (128 + contrast * (np.arange(256) - 128))).round().clip(0, 255).astype(int)
    # Pillow's colour matrix would do all three, but it takes the GIL for each row, which stalls the threads.
    return ImageEnhance.Color(image).enhance(saturation).point(levels.tolist() * 3)
