"""At given thresholds: where each missed object was lost, and what each false detection is."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from frcnn.metrics.evaluation import Evaluation
from frcnn.metrics.label_mistakes import LabelMistake, Mistake, spurious_labels
from frcnn.metrics.matching import HIT_IOU
from frcnn.utils.arrays import Bools, Floats, Ints
from frcnn.utils.boxes import pair_off

# Below this, a detection beside an object that was found is taken for something else, not for a loose copy.
_LOOSE_COPY_IOU = 0.3


class Miss(Enum):
    NO_PROPOSAL = "No proposal"
    WRONG_CLASS = "Wrong class"
    LOOSE = "Loose box"
    NMS = "Removed by NMS"
    LOW_SCORE = "Low score"
    BAD_LABEL = "Doubtful label"


class FalsePositive(Enum):
    DUPLICATE = "Duplicate"
    WRONG_CLASS = "Wrong class"
    LOOSE = "Loose box"
    BACKGROUND = "No object there"


@dataclass(frozen=True)
class Diagnosis:
    shown: Bools  # [D]: counted, and at its threshold or over it
    # Disjoint masks, over the objects [G] and over the detections [D].
    misses: dict[Miss, Bools]
    false_positives: dict[FalsePositive, Bools]
    confusion: Ints  # [K + 1, K + 1]: rows are the labels and columns the detections, background last
    contradicted: Ints  # [D]: the object that a detection gives another class, or -1
    label_mistakes: list[LabelMistake]  # likeliest first

    @cached_property
    def missed(self) -> Bools:
        return np.any(list(self.misses.values()), 0)

    @cached_property
    def false(self) -> Bools:
        return np.any(list(self.false_positives.values()), 0)


def diagnose(evaluation: Evaluation, confidence: float | Floats) -> Diagnosis:
    """`confidence` is one threshold, or each class's [K]."""
    matching = evaluation.matching
    thresholds = np.full(matching.class_count, confidence, np.float32)
    evidence = evaluation.evidence
    objects = matching.objects
    detections = matching.detections
    shown = matching.shown(thresholds)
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
    spurious = spurious_labels(evaluation, missed)
    is_spurious = _among(np.array([own.object for own in spurious], np.int64), missed)
    misses = _first_that_holds(
        missed,
        {
            Miss.WRONG_CLASS: _among(contradicted[misnamed], missed),
            Miss.BAD_LABEL: is_spurious,
            Miss.NMS: evidence.best_score >= thresholds[objects.labels],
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
    mistakes = [own for own in spurious if not misses[Miss.WRONG_CLASS][own.object]]
    mistakes += _contradictions(evaluation, unlabelled, contradicted)
    mistakes.sort(key=lambda own: -own.likelihood)
    return Diagnosis(shown, in_order, false_positives, confusion, contradicted, mistakes)


def _contradictions(evaluation: Evaluation, unlabelled: Bools, contradicted: Ints) -> Iterator[LabelMistake]:
    """Detections [D] where there is no label, or one of another class."""
    matching = evaluation.matching
    for row in np.flatnonzero(unlabelled | (contradicted >= 0)).tolist():
        image = int(matching.detections.images[row])
        score = float(matching.scores[row])
        if unlabelled[row]:
            yield LabelMistake(Mistake.UNLABELLED, image, None, row, score)
        else:  # the question is only which of the two classes it is
            against = max(float(evaluation.evidence.best_score[contradicted[row]]), 0)
            yield LabelMistake(
                Mistake.WRONG_CLASS, image, int(contradicted[row]), row, score / (score + against)
            )


def _among(rows: Ints, like: NDArray[Any]) -> Bools:
    return np.bincount(rows, minlength=len(like)) > 0


def _first_that_holds(cases: Bools, tests: dict[Any, Bools]) -> dict[Any, Bools]:
    first = np.argmax(list(tests.values()), 0)
    return {kind: cases & (first == place) for place, kind in enumerate(tests)}
