"""Chooses what the galleries show."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from frcnn.metrics.diagnosis import FalsePositive, Miss
from frcnn.metrics.matching import HIT_IOU
from frcnn.report.report_data import ReportData
from frcnn.utils.arrays import Bools, Ints

_LEADING = 12
_LEADING_MISTAKES = 36
_LEADING_IMAGES = 6
_RIVAL_IOU = 0.25
_SPREAD_OVER_CLASSES = 24  # further cases of a gallery, which its filter brings out


class Case(NamedTuple):
    image: int
    object: int | None  # rows of the matching; with neither, the case is the whole image
    detection: int | None
    only: int | None  # the one class whose errors a whole image shows
    labels: list[int]  # the classes that it is filed under
    note: str = ""


class Gallery(NamedTuple):
    totals: dict[str, int]  # of all cases under "", and of each class's under its number
    leading: list[Case]
    further: list[Case]


def label_mistakes(report: ReportData) -> list[Case]:
    """Likeliest first."""
    cases = []
    for kind, _, object, detection, _ in report.diagnosis.label_mistakes:
        case = _case(report, -1 if object is None else object, -1 if detection is None else detection)
        cases.append(case._replace(note=kind.value))
    return cases


def mistake_rows(report: ReportData, mistakes: list[Case]) -> Iterable[Sequence[Any]]:
    matching = report.evaluation.matching
    objects = matching.objects
    detections = matching.detections
    classes = report.evaluation.classes
    yield ["file", "labelled", "detected", "score", "x1", "y1", "x2", "y2", "mistake"]
    for case in mistakes:
        labelled = "" if case.object is None else classes[objects.labels[case.object]]
        detected: tuple[object, object] = ("", "")
        if case.detection is None:
            box = objects.boxes[case.object]
        else:
            box = detections.boxes[case.detection]
            detected = (classes[detections.labels[case.detection]], float(matching.scores[case.detection]))
        yield [report.files[case.image], labelled, *detected, *box.astype(float).round(1).tolist(), case.note]


def galleries(report: ReportData, mistakes: list[Case]) -> dict[str | Miss | FalsePositive, Gallery]:
    matching = report.evaluation.matching
    diagnosis = report.diagnosis
    per_class = int(np.clip(_SPREAD_OVER_CLASSES // matching.class_count, 1, 6))
    chosen: dict[str | Miss | FalsePositive, Gallery] = {
        "mistakes": _chosen(mistakes, _LEADING_MISTAKES, per_class),
        "worst": _worst_images(report, max(1, per_class // 2)),
    }
    near = matching.near
    count = len(matching.objects.labels)
    alike = matching.detections.labels[near.first] == matching.objects.labels[near.second]
    reaches = near.iou >= HIT_IOU
    idle = ~diagnosis.shown[near.first] | (matching.found[near.first] < 0)
    # Which pairs explain each kind of miss. The most confident one is shown beside the object.
    telling = {
        Miss.NO_PROPOSAL: alike & idle,
        Miss.WRONG_CLASS: diagnosis.contradicted[near.first] == near.second,
        Miss.LOOSE: alike & idle,
        Miss.NMS: alike & (near.iou >= _RIVAL_IOU),
        Miss.LOW_SCORE: alike & reaches & idle,
        Miss.BAD_LABEL: alike & reaches,
    }
    for miss, mask in diagnosis.misses.items():
        rivals = _first_of_each(near.second[telling[miss]], near.first[telling[miss]], count)
        rows = np.flatnonzero(mask)
        rows = rows[np.argsort(-matching.objects.areas[rows], kind="stable")]  # the plainest to see first
        chosen[miss] = _chosen(
            [_case(report, row, rivals[row], by_label=True) for row in rows.tolist()], _LEADING, per_class
        )
    # Which pairs show the object that a false detection is about. For the other kinds, it is of its class.
    partnered = {FalsePositive.WRONG_CLASS: ~alike, FalsePositive.BACKGROUND: np.zeros_like(alike)}
    for false_positive, mask in diagnosis.false_positives.items():
        pairs = near.where(partnered.get(false_positive, alike))
        partners = _first_of_each(pairs.first, pairs.second, len(matching.scores))
        cases = [_case(report, partners[row], row) for row in _most_confident_first(report, mask)]
        chosen[false_positive] = _chosen(cases, _LEADING, per_class)
    return chosen


def _first_of_each(keys: Ints, values: Ints, count: int) -> Ints:
    """For each key up to `count`, its first value, or -1."""
    result = np.full(count, -1)
    present, places = np.unique(keys, return_index=True)
    result[present] = values[places]
    return result


def _most_confident_first(report: ReportData, detections: Bools) -> Ints:
    rows = np.flatnonzero(detections)
    return rows[np.argsort(-report.evaluation.matching.scores[rows], kind="stable")]


def _case(report: ReportData, object: int, detection: int, by_label: bool = False) -> Case:
    """-1 stands for none."""
    matching = report.evaluation.matching
    sides = [(matching.objects, object), (matching.detections, -1 if by_label else detection)]
    present = [(boxes.images[row], boxes.labels[row]) for boxes, row in sides if row >= 0]
    return Case(
        image=int(present[0][0]),
        object=int(object) if object >= 0 else None,
        detection=int(detection) if detection >= 0 else None,
        only=None,
        labels=sorted({int(label) for _, label in present}),
    )


def _worst_images(report: ReportData, per_class: int) -> Gallery:
    """Those with the most errors of all classes, and for each class those with the most of its own."""
    matching = report.evaluation.matching

    def ranked(only: int | None) -> list[Case]:
        missed, false = (
            Counter(boxes.images[wrong if only is None else wrong & (boxes.labels == only)].tolist())
            for boxes, wrong in (
                (matching.objects, report.diagnosis.missed),
                (matching.detections, report.diagnosis.false),
            )
        )
        labels = [] if only is None else [only]
        return [
            Case(image, None, None, only, labels, f"{missed[image]} missed, {false[image]} false")
            for image, _ in (missed + false).most_common()
        ]

    overall = ranked(None)
    by_class = [ranked(label) for label in range(matching.class_count)]
    totals = {"": len(overall)} | {str(label): len(own) for label, own in enumerate(by_class)}
    drawn = sorted(by_class, key=len, reverse=True)[:_SPREAD_OVER_CLASSES]
    return Gallery(totals, overall[:_LEADING_IMAGES], [case for own in drawn for case in own[:per_class]])


def _chosen(cases: list[Case], leading: int, per_class: int) -> Gallery:
    shown = Counter(label for case in cases[:leading] for label in case.labels)
    further = []
    for case in cases[leading:]:
        if any(shown[label] < per_class for label in case.labels):
            shown.update(case.labels)
            further.append(case)
    totals = Counter(str(label) for case in cases for label in case.labels)
    return Gallery({"": len(cases), **totals}, cases[:leading], further)
