"""What the numbers of a YOLO row mean. Beyond four, one row cannot say: the set's rows decide together."""

from collections.abc import Sequence

from frcnn.datasets.formats import shapes
from frcnn.utils.arrays import Box

# A box may reach somewhat outside its image; a value beyond this can only be pixels.
_LARGEST_FRACTION = 2.0
_MOST_ROWS_AGREE = 0.8


def numbers(line: str) -> list[float]:
    # Commas separate values where decimals have points, and are the decimal mark where they have none.
    plain = line.replace(",", " " if "." in line else ".").replace(";", " ")
    try:
        return [float(word) for word in plain.split() or [""]]
    except ValueError:
        raise ValueError(f"{line.strip()[:80]!r} is not a row of numbers `class x y width height`") from None


def box_of(values: list[float], has_extras: bool) -> Box:
    """`values` follow the class. With `has_extras`, those after the fourth are no polygon."""
    if len(values) == 5 and not has_extras and not 0 <= values[4] <= 1:
        raise ValueError(
            f"5 numbers follow the class; {values[4]:g} is no score, and may be an angle or an id"
        )
    if has_extras or len(values) == 5:
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"{len(values)} numbers follow the class; a box has 4, and a polygon x y pairs")
    if max(values) > _LARGEST_FRACTION:
        raise ValueError(f"{max(values):g} looks like pixels; divide by the image's width and height")
    return shapes.bounds(values[::2], values[1::2]) if len(values) > 4 else shapes.from_centre(*values)


def are_boxes_with_extras(rows: Sequence[list[float]]) -> bool:
    """Whether rows of over five numbers are boxes with keypoints, a score or an id, and not polygons."""
    if len(set(map(len, rows))) != 1 or any(max(row[:4]) > _LARGEST_FRACTION for row in rows):
        return False
    if all(map(_ends_in_flags, rows)) and not all(value in (0, 1) for row in rows for value in row):
        return True
    return sum(map(_holds_its_keypoints, rows)) >= _MOST_ROWS_AGREE * len(rows)


def _ends_in_flags(row: list[float]) -> bool:
    """A visibility after each keypoint, or a score and a track's id."""
    extras = row[4:]
    if len(extras) == 2:
        return extras[1].is_integer() and extras[1] >= 1
    return len(extras) % 3 == 0 and all(flag in (0, 1, 2) for flag in extras[2::3])


def _holds_its_keypoints(row: list[float]) -> bool:
    """A polygon's first four numbers, read as a box, may hold its other points too, but only as a speck."""
    step = 3 if len(row) % 2 else 2
    points = [(x, y) for x, y in zip(row[4::step], row[5::step], strict=False) if x or y]
    if not points or _is_parallelogram(row):
        return False
    x, y, width, height = row[:4]
    if not all(abs(own_x - x) <= 0.55 * width and abs(own_y - y) <= 0.55 * height for own_x, own_y in points):
        return False
    x1, y1, x2, y2 = shapes.bounds(*zip(*points, strict=True))
    return len(row) == 4 + step or max((x2 - x1) / width, (y2 - y1) / height) >= 0.3


def _is_parallelogram(row: list[float]) -> bool:
    """As every oriented box is."""
    return len(row) == 8 and all(abs(row[i] + row[i + 4] - row[i + 2] - row[i + 6]) < 0.005 for i in (0, 1))
