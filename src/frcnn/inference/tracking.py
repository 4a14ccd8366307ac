"""Follows objects from frame to frame, with the `trackers` package's ByteTrack."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from frcnn.detections import NO_ID, Detections, SourceKey
from frcnn.errors import FrcnnError
from frcnn.inference.relinking import SECONDS_HIDDEN, Relinker
from frcnn.utils.arrays import Bools, Floats, Ints
from frcnn.utils.boxes import pair_off, touching
from frcnn.utils.extras import needing

# A detection this far under its threshold starts no track, but keeps one going.
FAINT_SHARE = 0.4
_RATE = 30  # that the tracker counts its frames at
_REACH = 0.3  # boxes are grown by this share for matching, so that a quick object still meets its track
_ONE_OBJECT_IOU = 0.7


def library() -> Any:
    with needing("track", "tracking"):
        import trackers
    return trackers


def tracked(results: Iterable[Detections], thresholds: Floats) -> Iterator[Detections]:
    """`results` reach down to `FAINT_SHARE` of the thresholds [K]. Ids count from 1 in each video."""
    for _, frames in groupby(results, SourceKey(joins_stills=True)):
        yield from _in_one_video(frames, thresholds)


def _in_one_video(frames: Iterable[Detections], thresholds: Floats) -> Iterator[Detections]:
    """An object gets its id when it is seen a second time. Each frame waits for the next, to have it too."""
    tracker = library().ByteTrackTracker(
        lost_track_buffer=SECONDS_HIDDEN * _RATE,
        frame_rate=_RATE,
        minimum_consecutive_frames=2,
        iou=library().BIoU(_REACH),
    )
    waiting = None
    relinker = Relinker()
    for number, found in enumerate(frames):
        found = found[_one_for_each_object(found, thresholds)]
        confident = found.scores >= thresholds[found.labels]
        time = number / _RATE if found.time is None else found.time
        ids = relinker.ids(_tracks(tracker, found, confident, time), found.boxes, found.labels, time)
        if waiting is not None:
            yield _with_later_ids(waiting, found.boxes, ids)
        waiting = replace(found, ids=ids)[confident]
    if waiting is not None:
        yield waiting


def _one_for_each_object(found: Detections, thresholds: Floats) -> Bools:
    """NMS is within a class, and an object that is given two classes would get two tracks."""
    ranks = found.scores + (found.scores >= thresholds[found.labels])
    pairs = touching(found.boxes, found.boxes)
    beaten = (pairs.iou >= _ONE_OBJECT_IOU) & (ranks[pairs.first] > ranks[pairs.second])
    return ~np.isin(np.arange(len(found)), pairs.second[beaten])


def _tracks(tracker: Any, found: Detections, confident: Bools, time: float) -> Ints:
    detections = found.to_supervision()
    detections.confidence = np.where(
        confident, 1, FAINT_SHARE
    )  # the tracker has one threshold for all classes
    detections.data = {"row": np.arange(len(found))}
    result = tracker.update(detections, timestamp=time)
    tracks = np.full(len(found), -1)
    if len(result):
        tracks[result.data["row"]] = result.tracker_id
    return tracks


def _with_later_ids(earlier: Detections, boxes: Floats, later_ids: Ints) -> Detections:
    """`boxes` and `later_ids` are the next frame's."""
    assert earlier.ids is not None
    free = np.flatnonzero(earlier.ids == NO_ID)
    is_new = (later_ids != NO_ID) & ~np.isin(later_ids, earlier.ids)
    if not len(free) or not is_new.any():
        return earlier
    new_ids = later_ids[is_new]
    pairs = touching(_grown(earlier.boxes[free]), _grown(boxes[is_new]))
    partners = pair_off(pairs.where(np.argsort(-pairs.iou)), len(free))
    ids = earlier.ids.copy()
    ids[free[partners >= 0]] = new_ids[partners[partners >= 0]]
    return replace(earlier, ids=ids)


def _grown(boxes: Floats) -> Floats:
    margins = _REACH * (boxes[:, 2:] - boxes[:, :2])
    return boxes + np.hstack([-margins, margins])


class ObjectCounter:
    """Counts each id once, under the class that it was given most."""

    def __init__(self) -> None:
        self._source = SourceKey(joins_stills=True)
        self._names: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)

    def add(self, found: Detections) -> None:
        video = self._source(found)
        for number, name in zip([] if found.ids is None else found.ids.tolist(), found.names, strict=False):
            if number != NO_ID:
                self._names[video, number][name] += 1

    def counts(self) -> Counter[str]:
        return Counter(names.most_common(1)[0][0] for names in self._names.values())


def count_objects(predictions: Iterable[Detections]) -> Counter[str]:
    """How many different objects of each class a tracked video shows.

    Args:
        predictions: From `Detector.stream` or `Detector.predict`, with `track=True`.

    Example:
        print(frcnn.count_objects(detector.stream("street.mp4", track=True))["car"])
    """
    counter = ObjectCounter()
    for found in predictions:
        if found.ids is None:
            raise FrcnnError("objects can be counted only in results with track=True")
        counter.add(found)
    return counter.counts()
