"""The upright box `x1 y1 x2 y2` around each shape that a labelling tool can draw."""

import math
from collections.abc import Sequence

from frcnn.utils.arrays import Box


def bounds(xs: Sequence[float], ys: Sequence[float]) -> Box:
    return min(xs), min(ys), max(xs), max(ys)


def from_corner(x: float, y: float, width: float, height: float) -> Box:
    return x, y, x + width, y + height


def from_centre(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def turned(box: Box, degrees: float) -> Box:
    """Of a box that is turned about its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    cos, sin = _reaches(degrees)
    width = x2 - x1
    height = y2 - y1
    return from_centre((x1 + x2) / 2, (y1 + y2) / 2, width * cos + height * sin, width * sin + height * cos)


def ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cos, sin = _reaches(degrees)
    width = 2 * math.hypot(radius_x * cos, radius_y * sin)
    height = 2 * math.hypot(radius_x * sin, radius_y * cos)
    return from_centre(x, y, width, height)


def _reaches(degrees: float) -> tuple[float, float]:
    turn = math.radians(degrees)
    return abs(math.cos(turn)), abs(math.sin(turn))
