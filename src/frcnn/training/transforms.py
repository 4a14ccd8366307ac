"""The steps of augmentation. Each takes an `Example` and a random generator, and returns a new one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageEnhance

from frcnn.utils.arrays import Bools, Floats, Ints

# An object that a cut leaves less of than this is hard to name, and is ignored.
_LEAST_VISIBLE = 0.4

Region = tuple[int, int, int, int]


@dataclass(frozen=True)
class Example:
    image: Image.Image
    # The width and height that the boxes refer to. A list of steps starts with `Mosaic` or `WholeImage`,
    # and from then on this is the image's size.
    size: tuple[int, int]
    boxes: Floats  # [N, 4]
    labels: Ints  # [N]
    ignored: Bools  # [N]
    partners: Sequence[Example] = ()  # none, or three more for a mosaic


Transform = Callable[[Example, Generator], Example]


def apply(steps: Sequence[Transform], example: Example, rng: Generator) -> Example:
    for step in steps:
        example = step(example, rng)
    return example


class WholeImage:
    """Shows the image as it was loaded."""

    def __call__(self, example: Example, rng: Generator) -> Example:
        scale = np.tile(np.divide(example.image.size, example.size), 2).astype(np.float32)
        return replace(example, size=example.image.size, boxes=example.boxes * scale, partners=())


@dataclass(frozen=True)
class Mosaic:
    """Pastes the example and its partners on one canvas, each randomly scaled, cropped and shifted."""

    canvas: tuple[int, int]  # width and height
    image_size: int  # an image's long side before its random scale
    padding: tuple[int, ...]  # RGB
    each_source: Sequence[Transform] = ()  # before it is scaled and cropped
    each_tile: Sequence[Transform] = ()
    scale_range: tuple[float, float] = (1, 1)

    def __call__(self, example: Example, rng: Generator) -> Example:
        regions = self._quarters(rng) if example.partners else [(0, 0, *self.canvas)]
        canvas = Image.new("RGB", self.canvas, self.padding)
        boxes = []
        labels = []
        ignored = []
        for source, region in zip([example, *example.partners], regions, strict=True):
            room = np.subtract(region[2:], region[:2])
            tile = self._scaled_crop(apply(self.each_source, source, rng), room, rng)
            corner = np.add(region[:2], rng.integers(np.subtract(room, tile.size) + 1))
            tile = apply(self.each_tile, tile, rng)
            canvas.paste(tile.image, tuple(corner.tolist()))
            boxes.append((tile.boxes + np.tile(corner, 2)).astype(np.float32))
            labels.append(tile.labels)
            ignored.append(tile.ignored)
        return Example(canvas, self.canvas, np.vstack(boxes), np.hstack(labels), np.hstack(ignored))

    def _quarters(self, rng: Generator) -> list[Region]:
        """The largest comes first, for the example itself."""
        width, height = self.canvas
        x, y = (rng.uniform(0.25, 0.75, 2) * self.canvas).astype(int).tolist()
        regions = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        return sorted(regions, key=lambda own: (own[2] - own[0]) * (own[3] - own[1]), reverse=True)

    def _scaled_crop(self, example: Example, room: Ints, rng: Generator) -> Example:
        """At a random scale, a random part that fits `room`. One resampling does both."""
        image = example.image
        original = np.array(example.size)
        scale = self.image_size / original.max() * np.exp(rng.uniform(*np.log(self.scale_range)))
        scaled = np.maximum(original * scale, 1)
        size = np.minimum(scaled, room).astype(int)
        start = rng.random(2) * (scaled - size)  # of the visible part, in the scaled image

        window = np.tile(image.size / scaled, 2) * [*start, *(start + size)]
        window = np.minimum(window, np.tile(image.size, 2))
        tile = image.resize(tuple(size.tolist()), Image.Resampling.BILINEAR, tuple(window.tolist()))
        moved = example.boxes * np.tile(scaled / original, 2) - np.tile(start, 2)
        boxes, visible, mostly_cut = cut_boxes(moved, size)
        ignored = example.ignored | mostly_cut
        return Example(tile, tile.size, boxes[visible], example.labels[visible], ignored[visible])


@dataclass(frozen=True)
class ColourJitter:
    """Changes brightness, contrast and saturation. Hue stays: it often tells classes apart."""

    strength: float = 0.2

    def __call__(self, example: Example, rng: Generator) -> Example:
        brightness, contrast, saturation = 1 + rng.uniform(-self.strength, self.strength, 3)
        levels = brightness * (128 + contrast * (np.arange(256) - 128))
        table = levels.round().clip(0, 255).astype(int).tolist()
        # Pillow's colour matrix would do all three, but it takes the GIL for each row, which stalls threads.
        image = ImageEnhance.Color(example.image).enhance(saturation).point(table * 3)
        return replace(example, image=image)


@dataclass(frozen=True)
class Flip:
    """Of half of the examples."""

    upside_down: bool = False

    def __call__(self, example: Example, rng: Generator) -> Example:
        if rng.random() >= 0.5:
            return example
        axis = int(self.upside_down)
        boxes = example.boxes.copy()
        boxes[:, [axis, axis + 2]] = example.size[axis] - boxes[:, [axis + 2, axis]]
        way = Image.Transpose.FLIP_TOP_BOTTOM if self.upside_down else Image.Transpose.FLIP_LEFT_RIGHT
        return replace(example, image=example.image.transpose(way), boxes=boxes)


class QuarterTurns:
    """From none to three, anticlockwise. An odd number swaps the sides, so this comes before the canvas."""

    def __call__(self, example: Example, rng: Generator) -> Example:
        turns = int(rng.integers(4))
        boxes = example.boxes
        width, height = example.size
        for _ in range(turns):
            x1, y1, x2, y2 = boxes.T
            boxes = np.stack([y1, width - x2, y2, width - x1], 1)
            width, height = height, width
        return replace(
            example, image=example.image.rotate(90 * turns, expand=True), size=(width, height), boxes=boxes
        )


@dataclass(frozen=True)
class Rotation:
    """A box follows the ellipse inside it. Following its corners would make it ever looser."""

    degrees: float  # at most, either way
    padding: tuple[int, ...]  # RGB

    def __call__(self, example: Example, rng: Generator) -> Example:
        degrees = rng.uniform(-self.degrees, self.degrees)
        cos = np.cos(np.radians(degrees))
        sin = np.sin(np.radians(degrees))
        turn = np.array([[cos, -sin], [sin, cos]])
        middle = np.divide(example.size, 2)
        low, high = example.boxes[:, :2], example.boxes[:, 2:]
        centres = ((low + high) / 2 - middle) @ turn + middle
        radii = np.sqrt(np.square((high - low) / 2) @ np.square(turn))
        boxes, visible, mostly_cut = cut_boxes(np.hstack([centres - radii, centres + radii]), example.size)
        image = example.image.rotate(degrees, Image.Resampling.BILINEAR, fillcolor=self.padding)
        ignored = example.ignored | mostly_cut
        return Example(image, example.size, boxes[visible], example.labels[visible], ignored[visible])


def cut_boxes(whole: NDArray[Any], size: ArrayLike) -> tuple[Floats, Bools, Bools]:
    """Boxes [N, 4] cut to an image of `size`; which are visible at all; and which too little to be named."""
    boxes = whole.clip(0, np.tile(size, 2)).astype(np.float32)
    visible = (boxes[:, 2:] - boxes[:, :2]).prod(1) / (whole[:, 2:] - whole[:, :2]).prod(1)
    return boxes, visible > 0, visible < _LEAST_VISIBLE
