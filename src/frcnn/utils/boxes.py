"""Which boxes of one list touch which of another, in memory that follows the answer's size."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from frcnn.utils.arrays import Doubles, Floats, Ints

_BLOCK = 128


class Pairs(NamedTuple):
    first: Ints  # [P]: rows of the first list
    second: Ints
    iou: Doubles
    inside: Doubles  # the share of the first box that lies in the second

    def where(self, mask: NDArray[np.bool_] | Ints) -> Pairs:
        return Pairs(self.first[mask], self.second[mask], self.iou[mask], self.inside[mask])


def box_areas(boxes: Floats | Doubles) -> Doubles:
    return (boxes[..., 2].astype(float) - boxes[..., 0]) * (boxes[..., 3].astype(float) - boxes[..., 1])


def touching(first: Floats | Doubles, second: Floats | Doubles) -> Pairs:
    """Every pair that shares some area."""
    parts: list[tuple[Ints, Ints]] = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    # Blocks from top to bottom, so that each meets only a strip of the first list.
    order = np.argsort(second[:, 1], kind="stable")
    for start in range(0, len(order), _BLOCK):
        block = order[start : start + _BLOCK]
        near = np.flatnonzero((first[:, 3] > second[block, 1].min()) & (first[:, 1] < second[block, 3].max()))
        ax1, ay1, ax2, ay2 = first[near].T[..., None]
        bx1, by1, bx2, by2 = second[block].T
        rows, columns = np.nonzero((ax1 < bx2) & (bx1 < ax2) & (ay1 < by2) & (by1 < ay2))
        parts.append((near[rows], block[columns]))
    rows, columns = map(np.concatenate, zip(*parts, strict=True))
    a, b = first[rows].astype(float), second[columns].astype(float)
    shared = box_areas(np.hstack([np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:])]))
    own = np.maximum(box_areas(a), 1e-12)
    return Pairs(rows, columns, shared / (own + box_areas(b) - shared), shared / own)


def pair_off(pairs: Pairs, count: int) -> Ints:
    """Takes the pairs in order while both members are free. Returns each first member's partner, or -1."""
    partners = np.full(count, -1)
    taken = np.zeros(pairs.second.max(initial=0) + 1, bool)
    first, second = pairs.first, pairs.second
    while len(first):  # a pair that is the earliest of both its members cannot be forestalled
        sure = _is_earliest(first) & _is_earliest(second)
        partners[first[sure]] = second[sure]
        taken[second[sure]] = True
        free = (partners[first] < 0) & ~taken[second]
        first, second = first[free], second[free]
    return partners


def _is_earliest(members: Ints) -> NDArray[np.bool_]:
    places = np.arange(len(members))
    earliest = np.empty(members.max() + 1, np.int64)
    earliest[members] = len(members)
    np.minimum.at(earliest, members, places)
    return earliest[members] == places
