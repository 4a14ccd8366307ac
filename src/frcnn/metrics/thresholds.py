"""Finds each class's confidence threshold: for the best F1, or for a given recall or precision."""

from typing import Literal, NamedTuple

import numpy as np

from frcnn.metrics.matching import Matching, Tally
from frcnn.utils.arrays import Floats

FEWEST_OBJECTS = 10  # for a class's best F1 to say more than chance
_FINE_STEPS = np.arange(5, 1001) / 1000


class Target(NamedTuple):
    figure: Literal["recall", "precision"]
    least: float


def best_by_class(matching: Matching, classes: list[str]) -> dict[str, float]:
    """For those with enough objects, and with a right detection at some usable threshold."""
    best = {}
    for label, name in enumerate(classes):
        own = matching.curves.of_class(label)
        if own.objects[0] >= FEWEST_OBJECTS and own.usable_f1.any():
            best[name] = own.best_confidence()
    return best


def for_target(matching: Matching, target: Target, now: Floats) -> Floats:
    """Each class's threshold [K] that meets `target` at the least cost, or else comes nearest.

    A class without objects, or without a right detection, keeps the one that it has `now`.
    """
    tally = matching.tally(_FINE_STEPS)
    thresholds = now.copy()
    for label in np.flatnonzero(tally.hits.any(1)).tolist():
        thresholds[label] = _FINE_STEPS[_cheapest(tally.of_class(label), target)]
    return thresholds


def _cheapest(tally: Tally, target: Target) -> int:
    recall = np.nan_to_num(tally.recall)
    precision = np.nan_to_num(tally.precision)
    wanted, other = (recall, precision) if target.figure == "recall" else (precision, recall)
    meets = wanted >= min(target.least, wanted.max())
    best = meets & (other == other[meets].max())
    best &= wanted == wanted[best].max()
    places = np.flatnonzero(best)
    return int(places[len(places) // 2])  # away from the scores that decide
