"""Draws the galleries' cases: labels and detections together."""

from collections import defaultdict
from collections.abc import Iterable
from io import BytesIO

import numpy as np

from frcnn.data.large_image import LargeImage
from frcnn.drawing import Mark, draw_marks, shortened
from frcnn.report.cases import Case
from frcnn.report.subject import Subject
from frcnn.structures import Box, fitted_size

LABEL_COLOUR, DETECTION_COLOUR = (70, 205, 255), (255, 165, 30)
_CLOSE_UP_SIDE, _WHOLE_SIDE, _TEXT_SIZE = 256, 640, 18
_SURROUNDINGS, _LEAST_WINDOW = 1.9, 48
_MOST_CAPTIONS, _LONGEST_CAPTION = 16, 22

Key = tuple[int, int | None, int | None]


def draw_cases(subject: Subject, cases: Iterable[Case]) -> dict[Key, bytes]:
    """JPEGs, by each case's first three fields. An image is decoded once, and no larger than needed."""
    by_image: dict[int, dict[Key, tuple[Box, tuple[int, int]]]] = defaultdict(dict)
    for case in cases:
        by_image[case.image][case[:3]] = _view(subject, case)
    pictures = {}
    for place, views in by_image.items():
        scale = max(size[0] / (box[2] - box[0]) for box, size in views.values())
        image = LargeImage(subject.examination.samples[place].image, min(scale, 1))
        for key, (box, size) in views.items():
            picture = draw_marks(image.region(box, size), _marks(subject, key, box, size), _TEXT_SIZE)
            picture.save(file := BytesIO(), "JPEG", quality=80, subsampling=0)
            pictures[key] = file.getvalue()
    return pictures


def _view(subject: Subject, case: Case) -> tuple[Box, tuple[int, int]]:
    """The part of the image to show, and the picture's size."""
    matching, sample = subject.examination.matching, subject.examination.samples[case.image]
    sides = ((matching.objects, case.object), (matching.detections, case.detection))
    focus = [boxes.boxes[row] for boxes, row in sides if row is not None]
    if not focus:
        return (0, 0, sample.width, sample.height), fitted_size(sample.width, sample.height, _WHOLE_SIDE)
    corners, limits = np.reshape(focus, (-1, 2)).astype(float), np.array([sample.width, sample.height])
    extent = np.minimum(max(_SURROUNDINGS * np.ptp(corners, axis=0).max(), _LEAST_WINDOW), limits)
    left, top = np.clip((corners.min(0) + corners.max(0) - extent) / 2, 0, limits - extent).tolist()
    width, height = extent.tolist()
    return (left, top, left + width, top + height), fitted_size(width, height, _CLOSE_UP_SIDE)


def _marks(subject: Subject, key: Key, view: Box, size: tuple[int, int]) -> list[Mark]:
    """What the case is about is bold and named; the image's other boxes are thin."""
    (image, *focus), matching, diagnosis = key, subject.examination.matching, subject.diagnosis
    whole, marks = focus == [None, None], []
    for boxes, own_focus, drawn, wrong in (
        (matching.objects, focus[0], matching.objects.counted, diagnosis.missed),
        (matching.detections, focus[1], diagnosis.shown, diagnosis.false),
    ):
        detected = boxes is matching.detections
        rows = np.arange(*np.searchsorted(boxes.images, [image, image + 1]))
        inside = (boxes.boxes[rows, :2] < view[2:]).all(1) & (boxes.boxes[rows, 2:] > view[:2]).all(1)
        bold = wrong[rows] if whole else rows == own_focus
        for row, is_bold in zip(rows[keep := bold | (drawn[rows] & inside)], bold[keep], strict=True):
            caption = ""
            if is_bold and bold.sum() <= _MOST_CAPTIONS:
                name = subject.examination.classes[boxes.labels[row]]
                caption = shortened(name, _LONGEST_CAPTION) + (
                    f" {matching.scores[row]:.2f}" if detected else ""
                )
            box = (boxes.boxes[row] - np.tile(view[:2], 2)) * size[0] / (view[2] - view[0])
            colour = DETECTION_COLOUR if detected else LABEL_COLOUR
            marks.append(Mark(box.tolist(), colour, caption, below=detected, thin=not is_bold))
    return sorted(marks, key=lambda mark: mark.thin)
