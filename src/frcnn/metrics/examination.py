"""A model's detections on a split, with what its two stages made of each object."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from frcnn.data.dataset import Sample
from frcnn.metrics.matching import HIT_IOU, Matching, match
from frcnn.metrics.overlaps import touching
from frcnn.structures import Detections, Floats, Trace


class Evidence(NamedTuple):
    """For each labelled box [G], whatever the confidence."""

    proposal_rank: Floats  # of the first proposal that reaches it; infinite if none does
    best_score: Floats  # of its class, among the refined boxes that reach it; -1 if none does


@dataclass(frozen=True)
class Examination:
    samples: list[Sample]
    classes: list[str]
    found: list[Detections]
    evidence: Evidence  # image after image

    @cached_property
    def matching(self) -> Matching:
        return match(self.samples, self.found, len(self.classes))


def examine(
    samples: list[Sample], classes: list[str], results: Iterable[tuple[Detections, Evidence | None]]
) -> Examination:
    """Covers as many samples as there are results."""
    found, evidence = zip(*results, strict=True)
    joined = Evidence(*map(np.concatenate, zip(*evidence, strict=True)))
    return Examination(samples[: len(found)], classes, list(found), joined)


def evidence_of(sample: Sample, trace: Trace) -> Evidence:
    ranks, scores = (np.full(len(sample.boxes), fill, np.float32) for fill in (np.inf, -1))
    pairs = touching(trace.regions, sample.boxes)
    pairs = pairs.where(pairs.iou >= HIT_IOU)
    np.minimum.at(ranks, pairs.second, trace.ranks[pairs.first])

    # A class that the model does not know has no score.
    known = sample.labels < trace.scores.shape[1]
    labels = sample.labels * known
    own_box = np.minimum(labels, trace.boxes.shape[1] - 1)  # its class's, or the only one
    for column in np.unique(own_box):
        pairs = touching(trace.boxes[:, column], sample.boxes)
        regions, objects, _, _ = pairs.where((pairs.iou >= HIT_IOU) & (own_box[pairs.second] == column))
        np.maximum.at(scores, objects, trace.scores[regions, labels[objects]] * known[objects])
    return Evidence(ranks, scores)
