"""Turns a label file's numbers into pixels of the upright image, also where they are not what it says."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets.formats.record import Record
from frcnn.datasets.problems import Fault, Problem
from frcnn.images.decoding import Header
from frcnn.utils.arrays import Doubles, Ints

_LARGEST_FRACTION = 1.05
_FAR_OUTSIDE = 0.05  # of the image's side
# So many of a file's boxes must lie far outside before another layout is tried.
_SHARE_OUTSIDE = 0.1
_FEWEST_OUTSIDE_FOR_CENTRES = 3

_Sizes = tuple[tuple[float, float], tuple[int, int]]  # as a label file states it, and the image's


class Labelled(NamedTuple):
    image: str
    record: Record
    header: Header


@np.errstate(all="ignore")  # boxes that are not finite are dropped later
def in_pixels(labelled: list[Labelled], rows: Doubles, owners: Ints, problems: list[Problem]) -> Doubles:
    """The boxes [N, 4] of all records' `rows`, whose `owners` are places in `labelled`.

    A stated area that no longer holds becomes NaN in `rows`.
    """
    records = [own.record for own in labelled]
    sizes = np.array([own.header[:2] for own in labelled], float).reshape(-1, 2)
    stated = np.array([record.size or (0, 0) for record in records], float).reshape(-1, 2)
    numbers: dict[str, int] = {}
    sources = np.array([numbers.setdefault(record.source, len(numbers)) for record in records], np.int64)[
        owners
    ]
    paths = list(numbers)
    relative = np.array([record.relative for record in records], bool)[owners]
    in_doubt = np.array([record.layout_in_doubt for record in records], bool)[owners]
    boxes = rows[:, :4].copy()

    # Until the layout is known, a far side may be the sum of two fractions.
    written = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2] * in_doubt[:, None]])
    is_small = (np.abs(written) <= _LARGEST_FRACTION).all(1) & ~relative
    has_decimals = np.bincount(sources, (written % 1 != 0).any(1), len(paths)) > 0
    are_fractions = has_decimals & (np.bincount(sources, ~is_small, len(paths)) == 0)
    for path in np.array(paths, object)[are_fractions]:
        problems.append(Problem(Fault.REINTERPRETED, path, "the boxes are fractions of the image; read so"))
    fractions = are_fractions[sources]

    limits = np.where(fractions[:, None], 1, np.fmax(sizes, stated)[owners])
    for source in np.unique(sources[in_doubt]):
        mask = sources == source
        other = _other_layout(written[mask], rows[mask, 5], limits[mask], paths[source], problems)
        if other is not None:
            boxes[mask] = other
            rows[mask, 5] = np.nan
    rows[fractions, 5] = np.nan
    boxes *= np.where((relative | fractions)[:, None], np.tile(sizes, 2)[owners], 1)

    own_boxes = np.split(boxes, np.searchsorted(owners, np.arange(1, len(labelled))))
    in_fractions = set(owners[fractions].tolist())
    pairs = enumerate(zip(labelled, own_boxes, strict=False))
    misstated = [
        (own, its)
        for place, (own, its) in pairs
        if own.record.size not in (None, own.header[:2]) and place not in in_fractions
    ]
    reaches = _reaches(misstated)
    for own, its in misstated:
        _reconcile_size(own, its, reaches, problems)
    return boxes


def _other_layout(
    written: Doubles, areas: Doubles, limits: Doubles, path: str, problems: list[Problem]
) -> Doubles | None:
    """The boxes of a file whose four numbers [N, 4] are plainly not `x y width height`."""
    first, second = written[:, :2], written[:, 2:]

    def outside(low: Doubles, high: Doubles) -> int:
        return int(((low < -_FAR_OUTSIDE * limits) | (high > (1 + _FAR_OUTSIDE) * limits)).any(1).sum())

    far_out = outside(first, first + second)
    overflows = far_out >= _SHARE_OUTSIDE * len(written) and len(written) > 1
    can_be_corners = (second > first).all(1).mean() > 0.98 and not outside(first, second)
    areas_say_corners = np.allclose(areas, (second - first).prod(1), rtol=0.01) and not np.allclose(
        areas, second.prod(1), rtol=0.01
    )
    are_corners = can_be_corners and (overflows or areas_say_corners)
    are_centres = overflows and far_out >= _FEWEST_OUTSIDE_FOR_CENTRES and not areas_say_corners
    are_centres = are_centres and not outside(first - second / 2, first + second / 2)
    if are_corners and are_centres:
        message = "its boxes leave the images as `x y width height`, and could be corners or centres"
        problems.append(Problem(Fault.FATAL, path, message))
    if not are_corners and not are_centres:
        return None
    layout = "corners `x1 y1 x2 y2`" if are_corners else "centres and sizes"
    problems.append(
        Problem(Fault.REINTERPRETED, path, f"the boxes are {layout}, not `x y width height`; read so")
    )
    return written if are_corners else np.hstack([first - second / 2, first + second / 2])


def _reaches(misstated: Iterable[tuple[Labelled, Doubles]]) -> dict[_Sizes, NDArray[Any]]:
    """For each pair of a stated and a real size, how far right and down its boxes go."""
    reaches: dict[_Sizes, NDArray[Any]] = {}
    for (_, record, header), boxes in misstated:
        assert record.size
        sizes = (record.size, header[:2])
        reaches[sizes] = np.fmax(reaches.get(sizes, 0), boxes[:, 2:].max(0, initial=0))
    return reaches


def _reconcile_size(
    own: Labelled, boxes: Doubles, reaches: dict[_Sizes, NDArray[Any]], problems: list[Problem]
) -> None:
    """Changes `boxes` in place if the stated size shows that they were drawn on other pixels."""
    image, record, header = own
    assert record.size
    stated = np.array(record.size)
    real = np.array(header[:2])
    reach = reaches[record.size, header[:2]]
    fits_stated = (reach <= 1.01 * stated + 1).all()
    overflows_real = (reach > 1.05 * real).any()

    if header.orientation >= 5 and record.size == (header.height, header.width):
        if record.upright or not (fits_stated or overflows_real):
            return
        boxes[:] = boxes[:, [1, 0, 3, 2]]
        if header.orientation in (6, 7):
            boxes[:, [0, 2]] = header.width - boxes[:, [2, 0]]
        if header.orientation in (7, 8):
            boxes[:, [1, 3]] = header.height - boxes[:, [3, 1]]
        message = f"the boxes refer to {image} before its EXIF rotation; turned with it"
    else:
        done = "the image's size is used"
        if stated.min() > 0 and fits_stated:
            scale = real / stated
            is_enlarged = scale[0] > 1 and abs(scale[0] / scale[1] - 1) < 0.01
            if overflows_real or is_enlarged:
                boxes *= np.tile(scale, 2)
                done = "the boxes are scaled with it"
        message = f"says {stated[0]:g}x{stated[1]:g}, but {image} is {header.width}x{header.height}; {done}"
    problems.append(Problem(Fault.WRONG_SIZE, record.source, message))
