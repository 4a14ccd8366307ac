"""A model's detections on a split, with what its two stages made of each object."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from frcnn.datasets.dataset import Sample
from frcnn.detections import Detections
from frcnn.metrics.matching import HIT_IOU, Matching, match
from frcnn.utils.arrays import Floats, Ints
from frcnn.utils.boxes import touching


class Trace(NamedTuple):
    """What the two stages made of one image before the last NMS, in the original's pixels."""

    rois: Floats  # [R, 4]: the proposals
    ranks: Ints  # [R]: each one's place, from 0, among those of its image or tile
    boxes: Floats  # [R, K or 1, 4]: as the second stage refined them
    scores: Floats  # [R, K]


class Evidence(NamedTuple):
    """For each labelled box [G], whatever the confidence."""

    proposal_rank: Floats  # of the first proposal that reaches it; infinite if none does
    best_score: Floats  # of its class, among the refined boxes that reach it; -1 if none does


@dataclass(frozen=True)
class Evaluation:
    samples: list[Sample]
    classes: list[str]
    found: list[Detections]
    evidence: Evidence  # image after image

    @cached_property
    def matching(self) -> Matching:
        return match(self.samples, self.found, len(self.classes))


def evaluate(
    samples: list[Sample], classes: list[str], results: Iterable[tuple[Detections, Evidence | None]]
) -> Evaluation:
    """Covers as many samples as there are results."""
    found, evidence = zip(*results, strict=True)
    joined = Evidence(*map(np.concatenate, zip(*evidence, strict=True)))
    return Evaluation(samples[: len(found)], classes, list(found), joined)


def evidence_of(sample: Sample, trace: Trace) -> Evidence:
    ranks = np.full(len(sample.boxes), np.inf, np.float32)
    scores = np.full(len(sample.boxes), -1, np.float32)
    pairs = touching(trace.rois, sample.boxes)
    pairs = pairs.where(pairs.iou >= HIT_IOU)
    np.minimum.at(ranks, pairs.second, trace.ranks[pairs.first])

    # A class that the model does not know has no score.
    known = sample.labels < trace.scores.shape[1]
    labels = sample.labels * known
    own_box = np.minimum(labels, trace.boxes.shape[1] - 1)  # its class's, or the only one
    for column in np.unique(own_box):
        pairs = touching(trace.boxes[:, column], sample.boxes)
        rois, objects, _, _ = pairs.where((pairs.iou >= HIT_IOU) & (own_box[pairs.second] == column))
        np.maximum.at(scores, objects, trace.scores[rois, labels[objects]] * known[objects])
    return Evidence(ranks, scores)
