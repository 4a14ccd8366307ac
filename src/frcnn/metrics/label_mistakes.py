"""The labels that are likeliest wrong, by what a model found and by their own shape."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from frcnn.metrics.evaluation import Evaluation
from frcnn.metrics.matching import Matching
from frcnn.utils.arrays import Bools, Doubles
from frcnn.utils.boxes import touching

_TWICE_IOU = 0.85  # whatever the model says
_TWICE_IOU_IF_MISSED = 0.7
_SPECK_SIDE = 2.5  # pixels
_SPECK_SHARE = 0.25  # of the usual side in its class
# A box is around nothing only if the model finds most objects of its class, and others as small.
_RELIABLE_RECALL = 0.6
_FEWEST_FOUND = 5
_FAINT_SCORE = 0.05


class Mistake(Enum):
    UNLABELLED = "no label"
    WRONG_CLASS = "wrong class"
    TWICE = "labelled twice"
    SPECK = "a pixel or two"
    NOTHING = "around nothing"


class LabelMistake(NamedTuple):
    kind: Mistake
    image: int
    object: int | None  # rows of the matching
    detection: int | None
    likelihood: float  # from 0 to 1, for ordering


def spurious_labels(evaluation: Evaluation, missed: Bools) -> list[LabelMistake]:
    """Labels that should be removed. `missed` [G] are those that no detection found."""
    matching = evaluation.matching
    objects = matching.objects
    recalls = _recalls(matching, missed)
    twice = _labelled_twice(matching, missed)
    specks = _specks(matching) & missed & ~twice
    nothing = _around_nothing(matching, missed, recalls) & ~twice & ~specks
    nothing &= evaluation.evidence.best_score < _FAINT_SCORE
    likelihoods = {
        Mistake.TWICE: 0.95 * twice,
        Mistake.SPECK: 0.99 * specks,
        Mistake.NOTHING: recalls * nothing,
    }
    return [
        LabelMistake(kind, int(objects.images[row]), row, None, float(own[row]))
        for kind, own in likelihoods.items()
        for row in np.flatnonzero(own).tolist()
    ]


def _recalls(matching: Matching, missed: Bools) -> Doubles:
    """For each object [G], that of its class, or 0 if too few of the class were found to tell."""
    objects = matching.objects
    counts = np.bincount(objects.labels, objects.counted, matching.class_count)
    found = np.bincount(objects.labels, objects.counted & ~missed, matching.class_count)
    return (found * (found >= _FEWEST_FOUND) / np.maximum(counts, 1))[objects.labels]


def _labelled_twice(matching: Matching, missed: Bools) -> Bools:
    """Of two boxes on one object, the one that was missed, or else the later."""
    objects = matching.objects
    twice = np.zeros(len(missed), bool)
    plain = np.flatnonzero(objects.counted)
    for rows in np.split(plain, np.flatnonzero(np.diff(objects.images[plain])) + 1):
        pairs = touching(objects.boxes[rows], objects.boxes[rows])
        pairs = pairs.where(pairs.first < pairs.second)
        first, second = rows[pairs.first], rows[pairs.second]
        alike = objects.labels[first] == objects.labels[second]
        one_missed = missed[first] != missed[second]
        least_iou = np.where(alike & one_missed, _TWICE_IOU_IF_MISSED, _TWICE_IOU)
        same = (pairs.iou >= least_iou) & (alike | one_missed)  # one thing may be of two classes
        twice[np.where(missed[first] & ~missed[second], first, second)[same]] = True
    return twice


def _specks(matching: Matching) -> Bools:
    objects = matching.objects
    sides = (objects.boxes[:, 2:] - objects.boxes[:, :2]).min(1)
    specks = objects.counted & (sides <= _SPECK_SIDE)
    for label in np.unique(objects.labels[specks]):
        own = objects.labels == label
        others = sides[own] if own.sum() > 2 else sides
        specks[own] &= sides[own] <= _SPECK_SHARE * np.median(others)
    return specks


def _around_nothing(matching: Matching, missed: Bools, recalls: Doubles) -> Bools:
    objects = matching.objects
    near = matching.near
    # A detection that found another object says nothing of this one.
    speaks = (
        (matching.scores[near.first] >= _FAINT_SCORE) & (matching.found[near.first] < 0) & (near.iou >= 0.3)
    )
    speaks |= (matching.scores[near.first] >= _FAINT_SCORE) & (near.iou >= 0.5)
    unseen = np.bincount(near.second[speaks], minlength=len(missed)) == 0
    found = objects.counted & ~missed
    smallest_found = np.full(matching.class_count, np.inf)
    np.minimum.at(smallest_found, objects.labels[found], objects.areas[found])
    return missed & unseen & (recalls >= _RELIABLE_RECALL) & (objects.areas >= smallest_found[objects.labels])
