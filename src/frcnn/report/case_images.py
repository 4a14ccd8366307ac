"""Draws the galleries' cases: labels and detections together."""

from collections import defaultdict
from collections.abc import Iterable
from io import BytesIO

import numpy as np

from frcnn.images.drawing import Mark, draw_marks, shortened
from frcnn.images.large_image import LargeImage
from frcnn.images.sizes import fitted_size
from frcnn.report.cases import Case
from frcnn.report.report_data import ReportData
from frcnn.utils.arrays import Box

LABEL_COLOUR = (70, 205, 255)
DETECTION_COLOUR = (255, 165, 30)
_CLOSE_UP_SIDE = 320
_WHOLE_SIDE = 640
_TEXT_SIZE = 21
_SURROUNDINGS = 1.9
_LEAST_WINDOW = 48
_MOST_CAPTIONS = 16
_LONGEST_CAPTION = 22

Key = tuple[int, int | None, int | None, int | None]


def draw_cases(report: ReportData, cases: Iterable[Case]) -> dict[Key, bytes]:
    """JPEGs, by each case's first four fields. An image is decoded once, and no larger than needed."""
    by_image: dict[int, dict[Key, tuple[Box, tuple[int, int]]]] = defaultdict(dict)
    for case in cases:
        by_image[case.image][case[:4]] = _view(report, case)
    jpegs = {}
    for place, views in by_image.items():
        scale = max(size[0] / (box[2] - box[0]) for box, size in views.values())
        image = LargeImage(
            report.evaluation.samples[place].image, min(scale, 1), report.spec.resize_rule.pixel_range
        )
        for key, (box, size) in views.items():
            marked = draw_marks(image.region(box, size), _marks(report, key, box, size), _TEXT_SIZE)
            file = BytesIO()
            marked.save(file, "JPEG", quality=80, subsampling=0)
            jpegs[key] = file.getvalue()
    return jpegs


def _view(report: ReportData, case: Case) -> tuple[Box, tuple[int, int]]:
    """The part of the image to show, and the size to show it at."""
    matching = report.evaluation.matching
    sample = report.evaluation.samples[case.image]
    sides = ((matching.objects, case.object), (matching.detections, case.detection))
    focus = [boxes.boxes[row] for boxes, row in sides if row is not None]
    if not focus:
        return (0, 0, sample.width, sample.height), fitted_size(sample.width, sample.height, _WHOLE_SIDE)
    corners = np.reshape(focus, (-1, 2)).astype(float)
    limits = np.array([sample.width, sample.height])
    extent = np.minimum(max(_SURROUNDINGS * np.ptp(corners, axis=0).max(), _LEAST_WINDOW), limits)
    left, top = np.clip((corners.min(0) + corners.max(0) - extent) / 2, 0, limits - extent).tolist()
    width, height = extent.tolist()
    return (left, top, left + width, top + height), fitted_size(width, height, _CLOSE_UP_SIDE)


def _marks(report: ReportData, key: Key, view: Box, size: tuple[int, int]) -> list[Mark]:
    """What the case is about is bold and named; the image's other boxes are thin."""
    image, *focus, only = key
    matching = report.evaluation.matching
    diagnosis = report.diagnosis
    whole = focus == [None, None]
    marks = []
    for boxes, own_focus, drawn, wrong in (
        (matching.objects, focus[0], matching.objects.counted, diagnosis.missed),
        (matching.detections, focus[1], diagnosis.shown, diagnosis.false),
    ):
        detected = boxes is matching.detections
        colour = DETECTION_COLOUR if detected else LABEL_COLOUR
        rows = np.arange(*np.searchsorted(boxes.images, [image, image + 1]))
        inside = (boxes.boxes[rows, :2] < view[2:]).all(1) & (boxes.boxes[rows, 2:] > view[:2]).all(1)
        bold = wrong[rows] if whole else rows == own_focus
        if only is not None:
            bold &= boxes.labels[rows] == only
        keep = bold | (drawn[rows] & inside)
        for row, is_bold in zip(rows[keep], bold[keep], strict=True):
            caption = ""
            if is_bold and bold.sum() <= _MOST_CAPTIONS:
                caption = shortened(report.evaluation.classes[boxes.labels[row]], _LONGEST_CAPTION)
                if detected:
                    caption += f" {matching.scores[row]:.2f}"
            box = (boxes.boxes[row] - np.tile(view[:2], 2)) * size[0] / (view[2] - view[0])
            marks.append(Mark(box.tolist(), colour, caption, below=detected, thin=not is_bold))
    return sorted(marks, key=lambda mark: mark.thin)
