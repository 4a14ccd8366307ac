"""Gives an object that comes out from behind something the id that it had before.

As it slides out of sight its box shrinks, and the tracker takes that for braking and loses it. Its speed over
a longer time still says where it will reappear.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from frcnn.detections import NO_ID
from frcnn.utils.arrays import Floats, Ints

SECONDS_HIDDEN = 2
_SECONDS_OF_PATH = 1.5
_DRIFT = 0.3  # of the way that it is expected to go while hidden
_MOST_GROWTH = 2


class _Sighting(NamedTuple):
    time: float
    box: Floats
    label: int


class Relinker:
    def __init__(self) -> None:
        self._count = 0
        self._ids: dict[int, int] = {}  # by the tracker's number
        self._paths: dict[int, deque[_Sighting]] = {}

    def ids(self, tracks: Ints, boxes: Floats, labels: Ints, time: float) -> Ints:
        """For one frame's detections, whose `tracks` are the tracker's numbers, or negative."""
        self._paths = {
            own: path for own, path in self._paths.items() if time - path[-1].time <= SECONDS_HIDDEN
        }
        self._ids = {track: own for track, own in self._ids.items() if own in self._paths}
        ids = np.array([self._ids.get(track, NO_ID) for track in tracks.tolist()], np.int64)
        for row in np.flatnonzero(tracks >= 0).tolist():
            sighting = _Sighting(time, boxes[row], labels[row])
            if ids[row] == NO_ID:
                ids[row] = self._reappeared(sighting, set(ids.tolist())) or self._new_id()
                self._ids = {track: own for track, own in self._ids.items() if own != ids[row]}
                self._ids[int(tracks[row])] = int(ids[row])
            path = self._paths.setdefault(int(ids[row]), deque())
            path.append(sighting)
            while len(path) > 2 and time - path[0].time > _SECONDS_OF_PATH:
                path.popleft()
        return ids

    def _new_id(self) -> int:
        self._count += 1
        return self._count

    def _reappeared(self, sighting: _Sighting, in_view: set[int]) -> int | None:
        misses = {own: _miss(path, sighting) for own, path in self._paths.items() if own not in in_view}
        return min((own for own in misses if misses[own] < 1), key=misses.__getitem__, default=None)


def _miss(path: deque[_Sighting], sighting: _Sighting) -> float:
    """How far from the expected place it is, as a share of what is allowed."""
    first, last = path[0], path[-1]
    side = max(map(_side, path))
    if sighting.label != last.label or not side / _MOST_GROWTH < _side(sighting) < side * _MOST_GROWTH:
        return np.inf
    way = (_centre(last) - _centre(first)) * (sighting.time - last.time) / max(last.time - first.time, 1e-3)
    return float(
        np.linalg.norm(_centre(last) + way - _centre(sighting)) / (side + _DRIFT * np.linalg.norm(way))
    )


def _centre(sighting: _Sighting) -> Floats:
    return (sighting.box[:2] + sighting.box[2:]) / 2


def _side(sighting: _Sighting) -> float:
    return float((sighting.box[2:] - sighting.box[:2]).max())
