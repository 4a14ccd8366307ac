"""At one confidence: where each missed object was lost, and what each false detection is."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frcnn.metrics.evaluation import Evaluation
from frcnn.metrics.matching import HIT_IOU, pair_off
from frcnn.utils.arrays import Bools, Ints

# Below this, a detection beside an object that was found is taken for something else, not for a loose copy.
_LOOSE_COPY_IOU = 0.3


class Miss(Enum):
    NO_PROPOSAL = "No proposal"
    WRONG_CLASS = "Wrong class"
    LOOSE = "Loose box"
    NMS = "Removed by NMS"
    LOW_SCORE = "Low score"


class FalsePositive(Enum):
    DUPLICATE = "Duplicate"
    WRONG_CLASS = "Wrong class"
    LOOSE = "Loose box"
    BACKGROUND = "Background"


@dataclass(frozen=True)
class Diagnosis:
    confidence: float
    shown: Bools  # [D]: counted, and of that confidence or more
    # Disjoint masks, over the objects [G] and over the detections [D].
    misses: dict[Miss, Bools]
    false_positives: dict[FalsePositive, Bools]
    confusion: Ints  # [K + 1, K + 1]: rows are the labels and columns the detections, background last
    # Detections [D] that suggest a mistake in the labels: where there is none, and of another class.
    unlabelled: Bools
    contradicted: Ints  # the object, or -1

    @cached_property
    def missed(self) -> Bools:
        return np.any(list(self.misses.values()), 0)

    @cached_property
    def false(self) -> Bools:
        return np.any(list(self.false_positives.values()), 0)


def diagnose(evaluation: Evaluation, confidence: float) -> Diagnosis:
    matching = evaluation.matching
    evidence = evaluation.evidence
    objects = matching.objects
    detections = matching.detections
    shown = detections.counted & (matching.scores >= np.float32(confidence))
    hit = shown & (matching.found >= 0)
    false = shown & ~hit
    missed = objects.counted & ~_among(matching.found[hit], objects.counted)

    near = matching.near.where(false[matching.near.first])
    alike = detections.labels[near.first] == objects.labels[near.second]
    reaches = near.iou >= HIT_IOU
    duplicate = _among(near.first[alike & reaches], shown)
    misnaming = ~alike & reaches & ~duplicate[near.first]
    contradicted = pair_off(near.where(misnaming & missed[near.second]), len(shown))
    loose = alike & ~reaches & (missed[near.second] | (near.iou >= _LOOSE_COPY_IOU))

    misnamed = contradicted >= 0
    proposed = np.isfinite(evidence.proposal_rank)
    false_positives = _first_that_holds(
        false,
        {
            FalsePositive.DUPLICATE: duplicate,
            FalsePositive.WRONG_CLASS: _among(near.first[misnaming], shown),
            FalsePositive.LOOSE: _among(near.first[loose], shown),
            FalsePositive.BACKGROUND: false,
        },
    )
    misses = _first_that_holds(
        missed,
        {
            Miss.WRONG_CLASS: _among(contradicted[misnamed], missed),
            Miss.NMS: evidence.best_score >= np.float32(confidence),
            Miss.NO_PROPOSAL: ~proposed & (evidence.best_score < 0),
            Miss.LOOSE: (evidence.best_score < 0)
            | _among(near.second[loose & false_positives[FalsePositive.LOOSE][near.first]], missed),
            Miss.LOW_SCORE: missed,
        },
    )

    background = matching.class_count
    confusion = np.zeros((background + 1, background + 1), np.int64)
    partners = np.where(hit, matching.found, contradicted)[shown]
    np.add.at(confusion, (np.append(objects.labels, background)[partners], detections.labels[shown]), 1)
    np.add.at(confusion[:, background], objects.labels[missed & ~misses[Miss.WRONG_CLASS]], 1)
    unlabelled = false_positives[FalsePositive.BACKGROUND] & ~_among(
        near.first[near.iou >= _LOOSE_COPY_IOU], shown
    )
    in_order = {kind: misses[kind] for kind in Miss}
    return Diagnosis(confidence, shown, in_order, false_positives, confusion, unlabelled, contradicted)


def _among(rows: Ints, like: NDArray[Any]) -> Bools:
    return np.bincount(rows, minlength=len(like)) > 0


def _first_that_holds(cases: Bools, tests: dict[Any, Bools]) -> dict[Any, Bools]:
    first = np.argmax(list(tests.values()), 0)
    return {kind: cases & (first == place) for place, kind in enumerate(tests)}
