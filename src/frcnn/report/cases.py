"""Chooses what the galleries show."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from frcnn.metrics.diagnosis import Falsehood, Miss
from frcnn.metrics.matching import HIT_IOU
from frcnn.report.subject import Subject
from frcnn.structures import Bools, Ints

_LEADING, _LEADING_MISTAKES, _LEADING_IMAGES = 12, 36, 6
_RIVAL_IOU = 0.25
_SPREAD_OVER_CLASSES = 24  # further cases of a gallery, which its filter brings out


class Case(NamedTuple):
    image: int
    object: int | None  # rows of the matching; with neither, the case is the whole image
    detection: int | None
    labels: list[int]  # the classes that it is filed under
    note: str = ""


class Gallery(NamedTuple):
    total: int
    leading: list[Case]
    further: list[Case]


def label_mistakes(subject: Subject) -> list[Case]:
    """Detections that the labels lack or contradict, likeliest first."""
    diagnosis, examination = subject.diagnosis, subject.examination
    rows = _surest_first(subject, diagnosis.unlabelled | (diagnosis.contradicted >= 0))
    scores, objects = examination.matching.scores[rows], diagnosis.contradicted[rows]
    # Where there is a label, the question is only which of the two classes it is.
    against = np.where(objects >= 0, examination.evidence.best_score[objects].clip(min=0), 1 - scores)
    order = np.argsort(against / scores, kind="stable")
    return [_case(subject, objects[place], rows[place]) for place in order]


def mistake_rows(subject: Subject, mistakes: list[Case]) -> Iterable[Sequence[Any]]:
    matching, classes = subject.examination.matching, subject.examination.classes
    yield ["file", "labelled", "detected", "score", "x1", "y1", "x2", "y2"]
    for case in mistakes:
        labelled = "" if case.object is None else classes[matching.objects.labels[case.object]]
        detected, score = classes[matching.detections.labels[case.detection]], matching.scores[case.detection]
        box = matching.detections.boxes[case.detection].astype(float).round(1).tolist()
        yield [subject.files[case.image], labelled, detected, float(score), *box]


def galleries(subject: Subject, mistakes: list[Case]) -> dict[str | Miss | Falsehood, Gallery]:
    matching, diagnosis = subject.examination.matching, subject.diagnosis
    per_class = int(np.clip(_SPREAD_OVER_CLASSES // matching.class_count, 1, 6))
    chosen: dict[str | Miss | Falsehood, Gallery] = {
        "mistakes": _chosen(mistakes, _LEADING_MISTAKES, per_class),
        "worst": _chosen(_worst_images(subject), _LEADING_IMAGES, 1),
    }
    near, count = matching.near, len(matching.objects.labels)
    alike = matching.detections.labels[near.first] == matching.objects.labels[near.second]
    reaches, idle = near.iou >= HIT_IOU, ~diagnosis.shown[near.first] | (matching.found[near.first] < 0)
    # Which pairs explain each kind of miss. The surest such detection is shown beside the object.
    telling = {
        Miss.NO_PROPOSAL: alike & idle,
        Miss.WRONG_CLASS: diagnosis.contradicted[near.first] == near.second,
        Miss.LOOSE: alike & idle,
        Miss.NMS: alike & (near.iou >= _RIVAL_IOU),
        Miss.LOW_SCORE: alike & reaches & idle,
    }
    for miss, mask in diagnosis.misses.items():
        rivals = _first_of_each(near.second[telling[miss]], near.first[telling[miss]], count)
        rows = np.flatnonzero(mask)
        rows = rows[np.argsort(-matching.objects.areas[rows], kind="stable")]  # the plainest to see first
        chosen[miss] = _chosen(
            [_case(subject, row, rivals[row], by_label=True) for row in rows.tolist()], _LEADING, per_class
        )
    for falsehood, mask in diagnosis.falsehoods.items():
        pairs = near.where(
            (alike != (falsehood is Falsehood.WRONG_CLASS)) & (falsehood is not Falsehood.BACKGROUND)
        )
        partners = _first_of_each(pairs.first, pairs.second, len(matching.scores))
        cases = [_case(subject, partners[row], row) for row in _surest_first(subject, mask)]
        chosen[falsehood] = _chosen(cases, _LEADING, per_class)
    return chosen


def _first_of_each(keys: Ints, values: Ints, count: int) -> Ints:
    """For each key up to `count`, its first value, or -1."""
    result = np.full(count, -1)
    present, places = np.unique(keys, return_index=True)
    result[present] = values[places]
    return result


def _surest_first(subject: Subject, detections: Bools) -> Ints:
    rows = np.flatnonzero(detections)
    return rows[np.argsort(-subject.examination.matching.scores[rows], kind="stable")]


def _case(subject: Subject, object: int, detection: int, by_label: bool = False) -> Case:
    """-1 stands for none."""
    matching = subject.examination.matching
    sides = [(matching.objects, object), (matching.detections, -1 if by_label else detection)]
    present = [(boxes.images[row], boxes.labels[row]) for boxes, row in sides if row >= 0]
    rows = (int(row) if row >= 0 else None for row in (object, detection))
    return Case(int(present[0][0]), next(rows), next(rows), sorted({int(label) for _, label in present}))


def _worst_images(subject: Subject) -> list[Case]:
    matching, diagnosis = subject.examination.matching, subject.diagnosis
    errors: dict[int, tuple[list[int], list[int]]] = {}
    for side, (boxes, mask) in enumerate(
        [(matching.objects, diagnosis.missed), (matching.detections, diagnosis.false)]
    ):
        for image, label in zip(boxes.images[mask].tolist(), boxes.labels[mask].tolist(), strict=True):
            errors.setdefault(image, ([], []))[side].append(label)
    return [
        Case(image, None, None, sorted({*missed, *false}), f"{len(missed)} missed, {len(false)} false")
        for image, (missed, false) in sorted(errors.items(), key=lambda entry: -sum(map(len, entry[1])))
    ]


def _chosen(cases: list[Case], leading: int, per_class: int) -> Gallery:
    shown, further = Counter(label for case in cases[:leading] for label in case.labels), []
    for case in cases[leading:]:
        if any(shown[label] < per_class for label in case.labels):
            shown.update(case.labels)
            further.append(case)
    return Gallery(len(cases), cases[:leading], further)
