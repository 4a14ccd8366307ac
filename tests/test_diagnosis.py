"""The kinds of error on constructed cases, and the sums that must hold on any."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import sample

from frcnn import Detections
from frcnn.datasets.dataset import Kind
from frcnn.metrics import coco
from frcnn.metrics import evaluation as evaluating
from frcnn.metrics.diagnosis import FalsePositive, Miss, diagnose
from frcnn.metrics.evaluation import Trace
from frcnn.metrics.overlaps import overlaps_of
from frcnn.utils.boxes import box_areas, touching

CLASSES = ["a", "b", "c"]
BOX = [0, 0, 100, 100]
SHIFTED = [10, 0, 110, 100]
LOOSE = [45, 0, 145, 100]
FAR = [500, 500, 600, 600]


def result(detections, candidates=()):
    """Rows of (box, label, score). A candidate was not among the results; a fourth item is its proposal."""
    rows = sorted(detections, key=lambda row: -row[2])
    boxes = np.array([r[0] for r in rows], np.float32).reshape(-1, 4)
    scores = np.float32([r[2] for r in rows])
    found = Detections(boxes, scores, np.array([r[1] for r in rows], np.int64), CLASSES, 1000, 750)
    rows = [*rows, *candidates]
    regions, refined = (np.float32([r[i if len(r) > i else 0] for r in rows]).reshape(-1, 4) for i in (3, 0))
    by_class = np.float32([np.eye(3)[r[1]] * r[2] for r in rows]).reshape(-1, 3)
    return found, Trace(regions, np.arange(len(rows)), refined[:, None], by_class)


def evaluate(samples, classes, traced):
    pairs = zip(samples, traced, strict=True)
    return evaluating.evaluate(samples, classes, [(f, evaluating.evidence_of(s, t)) for s, (f, t) in pairs])


def kinds(masks):
    return [kind for kind, mask in masks.items() for _ in range(mask.sum())]


@pytest.mark.parametrize(
    ("detections", "candidates", "misses", "false_positives"),
    [
        ([(BOX, 0, 0.9)], [], [], []),
        ([], [], [Miss.NO_PROPOSAL], []),
        ([(FAR, 0, 0.9)], [], [Miss.NO_PROPOSAL], [FalsePositive.BACKGROUND]),
        ([(LOOSE, 0, 0.9)], [], [Miss.NO_PROPOSAL], [FalsePositive.LOOSE]),
        ([(BOX, 1, 0.9)], [], [Miss.WRONG_CLASS], [FalsePositive.WRONG_CLASS]),
        ([(LOOSE, 0, 0.9, BOX)], [], [Miss.LOOSE], [FalsePositive.LOOSE]),
        ([(LOOSE, 0, 0.2, BOX)], [], [Miss.LOOSE], []),
        ([(LOOSE, 0, 0.9)], [(SHIFTED, 0, 0.8)], [Miss.NMS], [FalsePositive.LOOSE]),
        ([(BOX, 0, 0.4)], [], [Miss.LOW_SCORE], []),
        ([(BOX, 1, 0.4)], [], [Miss.LOW_SCORE], []),
        ([(BOX, 0, 0.5)], [], [], []),
        ([(BOX, 0, 0.9), (SHIFTED, 0, 0.8)], [], [], [FalsePositive.DUPLICATE]),
        ([(BOX, 0, 0.6), (BOX, 2, 0.8)], [], [], [FalsePositive.WRONG_CLASS]),
        ([(BOX, 0, 0.9), (LOOSE, 0, 0.8)], [], [], [FalsePositive.LOOSE]),
        ([(BOX, 0, 0.9), ([75, 0, 175, 100], 0, 0.8)], [], [], [FalsePositive.BACKGROUND]),
    ],
)
def test_one_object_of_class_a(detections, candidates, misses, false_positives):
    diagnosis = diagnose(evaluate([sample([BOX])], CLASSES, [result(detections, candidates)]), 0.5)
    assert (kinds(diagnosis.misses), kinds(diagnosis.false_positives)) == (misses, false_positives)


def test_of_two_overlapping_objects_nms_loses_one():
    beside = [25, 0, 125, 100]
    evaluation = evaluate([sample([BOX, beside])], CLASSES, [result([(BOX, 0, 0.9)], [(beside, 0, 0.8)])])
    assert diagnose(evaluation, 0.5).misses[Miss.NMS].tolist() == [False, True]


@pytest.mark.parametrize("kind", [Kind.DIFFICULT, Kind.CROWD])
def test_what_is_neither_rewarded_nor_punished_is_no_error(kind):
    excused = replace(sample([BOX, FAR]), kinds=np.uint8([kind, kind]))
    diagnosis = diagnose(evaluate([excused], CLASSES, [result([(SHIFTED, 0, 0.9)])]), 0.5)
    assert not diagnosis.confusion.any()
    assert kinds(diagnosis.misses) == kinds(diagnosis.false_positives) == []


def test_a_class_that_the_model_lacks_is_named_wrongly():
    evaluation = evaluate([sample([BOX], labels=[3])], [*CLASSES, "new"], [result([(BOX, 0, 0.9)])])
    assert kinds(diagnose(evaluation, 0.5).misses) == [Miss.WRONG_CLASS]


def test_the_best_confidence_lies_between_the_right_and_the_wrong():
    found = result([(BOX, 0, 0.8), (FAR, 0, 0.6)])
    assert evaluate([sample([BOX])], CLASSES, [found]).matching.best_confidence() == pytest.approx(
        0.7, abs=0.01
    )
    assert evaluate([sample([BOX])], CLASSES, [result([])]).matching.best_confidence() == 0.5


def random_examination(seed):
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.uniform(0, 150, (count, 2))
        return np.hstack([corners, corners + rng.uniform(20, 120, (count, 2))]).astype(np.float32)

    samples = [sample(boxes(n), labels=rng.integers(3, size=n)) for n in rng.integers(0, 14, 8)]
    samples = [replace(s, areas=box_areas(s.boxes)) for s in samples]
    results = []
    for own in samples:
        near = np.tile(own.boxes, (3, 1)) + rng.normal(0, 4, (3 * len(own.boxes), 4)).clip(-9, 9)
        rows = [(box, rng.integers(3), rng.random()) for box in [*near, *boxes(5)]]
        results.append(result(rows[::2], rows[1::2]))
    return evaluate(samples, CLASSES, results)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("confidence", [0.0, 0.3, 0.8])
def test_the_counts_add_up(seed, confidence):
    evaluation = random_examination(seed)
    matching = evaluation.matching
    diagnosis = diagnose(evaluation, confidence)
    hits, detections, objects = (part[:, 0] for part in matching.tally(np.array([confidence])))
    assert objects.sum() == sum(len(own.boxes) for own in evaluation.samples)
    assert detections.sum() == sum((own.scores >= confidence).sum() for own in evaluation.found)
    assert len(kinds(diagnosis.misses)) == diagnosis.missed.sum() == (objects - hits).sum()
    assert len(kinds(diagnosis.false_positives)) == diagnosis.false.sum() == (detections - hits).sum()
    confusion = diagnosis.confusion
    assert np.array_equal(
        [confusion.diagonal()[:3], confusion.sum(0)[:3], confusion.sum(1)[:3]], [hits, detections, objects]
    )
    assert confusion[:3, :3].sum() - hits.sum() == diagnosis.misses[Miss.WRONG_CLASS].sum()


@pytest.mark.parametrize("seed", range(5))
def test_the_hits_are_cocos(seed):
    evaluation = random_examination(seed)
    expected = coco.evaluate(overlaps_of(evaluation.samples, evaluation.found), 3).recall[100][0]
    assert evaluation.matching.tally(np.zeros(1)).recall[:, 0] == pytest.approx(expected)


def test_touching_finds_every_pair_of_a_crowd():
    corners = np.random.default_rng(0).uniform(0, 500, (2, 400, 2)).astype(np.float32)
    first, second = np.concatenate([corners, corners + 30], -1)
    expected = np.argwhere((np.abs(corners[0][:, None] - corners[1]) < 30).all(-1))
    assert sorted(zip(*touching(first, second)[:2], strict=True)) == list(map(tuple, expected))
