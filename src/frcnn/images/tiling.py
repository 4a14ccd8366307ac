"""Where a large image is cut. Training and prediction both look at it through these windows.

Neighbouring windows overlap by the largest object, so each object is whole in one of them. Objects too large
for that are left to a coarser level, whose windows see three times as far. `export/onnx_frame.py` says the
same in ONNX operators.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from frcnn.images.sizes import padded_side
from frcnn.utils.arrays import Box

LEVEL_STEP = 3
_MOST_OVERLAP = 1 / 4  # of a tile
_BLIND_OVERLAP = 1 / 3  # for a model that did not train on the coarser levels, and is weak there
CROP_SHARE = 1 / 2  # of a tile, that a training crop spans at least where objects are large
# Two levels both take the objects of about the overlap's size, lest one fall between them.
LEVEL_MARGIN = 1.4


class Window(NamedTuple):
    box: Box  # in the original's pixels
    size: tuple[int, int]  # in the network's
    core: Box  # the cores of a level cover the plane once


class Level(NamedTuple):
    scale: float  # network pixels for one of the original
    # The objects that this level answers for have a long side between these, in the original's pixels.
    smallest: float
    largest: float


@dataclass(frozen=True)
class Tiling:
    tile: int  # a tile's side in the original's pixels
    side: int  # and in the network's
    largest_object: float | None  # a long side in the network's pixels; None if unknown

    @property
    def scale(self) -> float:
        return self.side / self.tile

    @property
    def overlap(self) -> float:
        if self.largest_object is None:
            return _BLIND_OVERLAP * self.side
        return min(self.largest_object, _MOST_OVERLAP * self.side)

    @property
    def held_without_seams(self) -> float:
        """There an object need only fit a training crop, if the model learned from those."""
        return self.side * (CROP_SHARE if self.largest_object else 1)

    def levels(self, width: int, height: int) -> Iterator[Level]:
        """Finest first."""
        scale = self.scale
        smallest = 0.0
        whole = self.side / max(width, height)
        largest_object = min((self.largest_object or math.inf) / self.scale, max(width, height))
        while True:
            seamless = scale <= whole * 1.001
            held = (self.held_without_seams if seamless else self.overlap) / scale
            if held * 1.002 >= largest_object:
                break
            yield Level(scale, smallest, held * LEVEL_MARGIN)
            scale = whole * CROP_SHARE if seamless else max(scale / LEVEL_STEP, whole)
            smallest = held / LEVEL_MARGIN
        yield Level(scale, smallest, math.inf)


def windows(
    width: int, height: int, scale: float, side: int, overlap: float, *, tight: bool
) -> Iterator[Window]:
    """Windows of `side` network pixels or, if `tight`, as small as the same number can be."""
    rows, columns = (_spans(length, scale, side, overlap, tight) for length in (height, width))
    for y, x in product(rows, columns):
        box = (x.start, y.start, x.end, y.end)
        core = (x.core[0], y.core[0], x.core[1], y.core[1])
        yield Window(box, (x.size, y.size), core)


class _Span(NamedTuple):
    start: float
    end: float
    size: int
    core: tuple[float, float]


def _spans(length: int, scale: float, side: int, overlap: float, tight: bool) -> list[_Span]:
    scaled = max(1, round(length * scale))
    count = max(1, math.ceil((scaled - overlap) / (side - overlap)))
    size = min(side, scaled, padded_side((scaled + (count - 1) * overlap) / count) if tight else side)
    starts = np.linspace(0, scaled - size, count).round()
    seams = (starts[1:] + starts[:-1] + size) / 2 * length / scaled
    cores = pairwise([-math.inf, *seams.tolist(), math.inf])
    return [
        _Span(start * length / scaled, (start + size) * length / scaled, size, core)
        for start, core in zip(starts.tolist(), cores, strict=True)
    ]
