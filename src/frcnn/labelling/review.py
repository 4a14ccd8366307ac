"""Picks the labelled images that are likeliest wrong, and marks what to change in them."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from frcnn.datasets.dataset import Kind, Sample
from frcnn.metrics.diagnosis import diagnose
from frcnn.metrics.evaluation import Evaluation
from frcnn.metrics.label_mistakes import LabelMistake, Mistake
from frcnn.utils.arrays import Floats


class Suggestion(NamedTuple):
    change: str
    label: str
    likelihood: float
    box: list[float]


class Suspect(NamedTuple):
    sample: Sample  # with notes, and with the boxes to add
    unchanged: Sample
    suggestions: list[Suggestion]


def find_suspects(evaluation: Evaluation, confidence: float | Floats, count: int) -> list[Suspect]:
    """Likeliest first. An image's likeliest mistake decides, and each further one counts half as much."""
    by_image = defaultdict(list)
    for mistake in diagnose(evaluation, confidence).label_mistakes:
        by_image[mistake.image].append(mistake)

    def suspicion(image: int) -> float:
        return sum(own.likelihood**4 / 2**place for place, own in enumerate(by_image[image]))

    worst = sorted(by_image, key=suspicion, reverse=True)[:count]
    return [_marked(evaluation, image, by_image[image]) for image in worst]


def _marked(evaluation: Evaluation, image: int, mistakes: list[LabelMistake]) -> Suspect:
    """The user's boxes stay as they are, with a note on each that seems wrong."""
    matching = evaluation.matching
    detections = matching.detections
    classes = evaluation.classes
    sample = evaluation.samples[image]
    first_row = int(np.searchsorted(matching.objects.images, image))
    notes = [""] * len(sample.boxes)
    added = []
    suggestions = []
    for mistake in mistakes:
        if mistake.object is None:
            assert mistake.detection is not None
            label, box = detections.labels[mistake.detection], detections.boxes[mistake.detection]
            change = f"add this {classes[label]}?"
            added.append(mistake.detection)
            notes.append(change)
        else:
            row = mistake.object - first_row
            label, box = sample.labels[row], sample.boxes[row]
            if mistake.kind is Mistake.WRONG_CLASS:
                change = f"change {classes[label]} to {classes[detections.labels[mistake.detection]]}?"
            else:
                change = f"remove this {classes[label]} ({mistake.kind.value})?"
            notes[row] = change
        suggestions.append(
            Suggestion(change, classes[label], mistake.likelihood, box.astype(float).round(1).tolist())
        )
    marked = replace(
        sample,
        boxes=np.concatenate([sample.boxes, detections.boxes[added]]),
        labels=np.concatenate([sample.labels, detections.labels[added]]),
        kinds=np.concatenate([sample.kinds, np.full(len(added), Kind.PLAIN, np.uint8)]),
        areas=np.concatenate([sample.areas, detections.areas[added].astype(np.float32)]),
        scores=np.concatenate([np.full(len(sample.boxes), np.nan, np.float32), matching.scores[added]]),
        notes=notes,
    )
    return Suspect(marked, sample, suggestions)
