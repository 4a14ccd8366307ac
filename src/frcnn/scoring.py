"""What `val` does: which images and classes are scored, at which thresholds, for one model or several."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from frcnn.config import ValOptions, listed
from frcnn.datasets.classes import named_classes, renumbered, with_class_map
from frcnn.datasets.dataset import Dataset, Sample
from frcnn.detections import Detections
from frcnn.errors import FrcnnError
from frcnn.inference.streaming import Streamer
from frcnn.metrics.comparison import Comparison, difference, resampling_weights, weighted_aps
from frcnn.metrics.evaluation import Evaluation, evaluate
from frcnn.metrics.matching import Matching, match
from frcnn.metrics.overlaps import overlaps_of
from frcnn.metrics.scores import Scores, score
from frcnn.metrics.thresholds import FEWEST_OBJECTS, Target, for_target
from frcnn.model.spec import ModelSpec
from frcnn.model.thresholds import with_conf
from frcnn.runtime.distributed import ProcessGroup
from frcnn.training import held_out
from frcnn.utils.arrays import Floats
from frcnn.utils.console import counted, log


class Selection(NamedTuple):
    dataset: Dataset  # with the model's classes first
    split: str
    samples: list[Sample]


class Scored(NamedTuple):
    scores: Scores
    spec: ModelSpec  # with the thresholds that were used
    samples: list[Sample]
    found: list[Detections]
    evaluation: Evaluation | None  # for a report


def select(dataset: Dataset, spec: ModelSpec, model: Path | None, split: str | None) -> Selection:
    dataset = _in_classes_of(spec, dataset)
    return Selection(dataset, *held_out.split_to_score(dataset, split, spec, model.parent if model else None))


def _in_classes_of(spec: ModelSpec, dataset: Dataset) -> Dataset:
    """Narrowed and merged as for training, with the model's classes first and in their order."""
    known = spec.classes
    dataset = with_class_map(dataset, spec.class_map)
    if not spec.head_width:
        if len(dataset.classes) > 1:
            log.warning("This model finds objects without naming them, so all classes are scored as one")
        return dataset.as_one_class(known[0])
    unknown = [name for name in dataset.classes if name not in known]
    if len(unknown) == len(dataset.classes):
        raise FrcnnError(
            f"{dataset.source}: none of its classes {unknown[:5]} is among the model's {known[:5]}"
        )
    if unknown:
        log.warning(f"The model does not know {', '.join(unknown)}, so their objects count as missed")
    return dataset.with_classes(known + unknown)


def score_model(
    predictor: Streamer, selection: Selection, options: ValOptions, group: ProcessGroup
) -> Scored:
    spec = with_conf(predictor.spec, options["conf"])
    every_class = selection.dataset.classes
    classes = named_classes(listed(options["classes"]), every_class) or every_class
    numbers = np.array([classes.index(name) if name in classes else -1 for name in every_class])
    own_numbers = np.where(numbers < 0, -1, np.arange(len(numbers)))
    samples = [renumbered(sample, own_numbers) for sample in selection.samples]
    if not any(sample.has_objects for sample in samples):
        raise FrcnnError(f"the {selection.split} split has no object of {', '.join(classes)}")

    results = [
        (replace(found, labels=numbers[found.labels], classes=classes)[numbers[found.labels] >= 0], evidence)
        for found, evidence in predictor.for_scoring(samples, options, group, traced=bool(options["out"]))
    ]
    samples = [renumbered(sample, numbers) for sample in samples]
    found = [detections for detections, _ in results]
    evaluation = evaluate(samples, classes, results) if options["out"] else None
    matching = evaluation.matching if evaluation else match(samples, found, len(classes))

    thresholds = spec.thresholds_of(classes)
    notes = []
    if target := _target(options):
        tuned = for_target(matching, target, thresholds)
        notes = _costs(matching, classes, target, thresholds, tuned)
        thresholds = tuned
        named = zip(classes, tuned.astype(float).round(3).tolist(), strict=True)
        spec = with_conf(spec, {name: value for name, value in named if name in spec.classes})
    scores = score(samples, found, classes, selection.split, options["iou"]).at(matching, thresholds, notes)
    return Scored(scores, spec, samples, found, evaluation)


def _target(options: ValOptions) -> Target | None:
    if options["recall"] is not None:
        return Target("recall", options["recall"])
    return None if options["precision_at"] is None else Target("precision", options["precision_at"])


def _costs(matching: Matching, classes: list[str], target: Target, old: Floats, new: Floats) -> list[str]:
    before, after = matching.at(old), matching.at(new)
    changes = [
        f"{figure} from {np.nan_to_num(getattr(before.overall(), figure)):.3f} "
        f"to {np.nan_to_num(getattr(after.overall(), figure)):.3f}"
        for figure in ("recall", "precision")
    ]
    false = [f"{int((own.detections - own.hits).sum()):,}" for own in (before, after)]
    notes = [
        f"For a {target.figure} of {target.least:g}, these thresholds take {' and '.join(changes)}. "
        f"False detections go from {false[0]} to {false[1]}."
    ]
    reached = np.nan_to_num(getattr(after, target.figure))
    for name, objects, figure in zip(classes, after.objects.tolist(), reached, strict=True):
        if objects and figure < target.least:
            notes.append(f"No threshold gives {name} that {target.figure}; the most is {figure:.3f}.")
        elif 0 < objects < FEWEST_OBJECTS:
            notes.append(f"The threshold of {name} rests on only {counted(objects, 'object')}.")
    return notes


def compare_models(
    names: list[str],
    predictors: Sequence[Streamer],
    selections: list[Selection],
    options: ValOptions,
    group: ProcessGroup,
) -> Comparison:
    """On the images that every one of them may be scored on."""
    shared = set.intersection(*({sample.image for sample in own.samples} for own in selections))
    if not shared:
        raise FrcnnError("every image was trained on by one of the models; compare them on other images")
    if left_out := max(len(own.samples) for own in selections) - len(shared):
        log.info(f"The comparison leaves out {counted(left_out, 'image')} that another model was trained on")
    selections = [
        own._replace(samples=sorted((s for s in own.samples if s.image in shared), key=lambda s: s.image))
        for own in selections
    ]
    results = [score_model(*pair, options, group) for pair in zip(predictors, selections, strict=True)]
    objects = [{own.name: own.objects for own in result.scores.classes if own.objects} for result in results]
    if any(own != objects[0] for own in objects):
        raise FrcnnError("the models merge or leave out different classes; name shared ones with --classes")
    weights = resampling_weights(len(shared))
    aps = [
        weighted_aps(overlaps_of(own.samples, own.found), len(own.scores.classes), weights) for own in results
    ]
    scores = [own.scores for own in results]
    differences = [
        difference(scores[0], own, aps[0], its) for own, its in zip(scores[1:], aps[1:], strict=True)
    ]
    return Comparison(names, scores, differences)
