"""Keeps training and validation images apart."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from frcnn.datasets import duplicates
from frcnn.datasets.dataset import Dataset, Kind, Sample
from frcnn.datasets.problems import Fault, Problem
from frcnn.errors import FrcnnError
from frcnn.utils.console import counted, log

_VALIDATION_SHARE = 0.15
_MOST_VALIDATION_IMAGES = 2000
# Chance decides the size of the split. Only outside these multiples of the usual size is it corrected.
_FEWEST, _MOST = 2 / 3, 4 / 3


class Split(NamedTuple):
    training: list[Sample]
    validation: list[Sample]
    held_out: bool  # whether the validation images were taken from the training split


def training_split_name(dataset: Dataset) -> str:
    """The train split or, in a set that has none, its only labelled one."""
    labelled = dataset.labelled()
    return "train" if "train" in dataset.splits or len(labelled) != 1 else next(iter(labelled))


def has_validation_split(dataset: Dataset) -> bool:
    """A labelled one, besides the split that is trained on."""
    return "val" in dataset.labelled() and training_split_name(dataset) != "val"


def training_split(dataset: Dataset) -> list[Sample]:
    samples = dataset.labelled().get(training_split_name(dataset))
    if samples is None:
        raise FrcnnError(f"{dataset.source}: there is no train split with objects to learn from")
    return samples


def split_for_training(
    dataset: Dataset, seed: int, seen: Collection[Sample] = (), val_was_named: bool = False
) -> Split:
    """`seen` are the images that the model to fine-tune has been trained on already."""
    samples = training_split(dataset)
    if has_validation_split(dataset):
        given = dataset.splits["val"]
        twins = duplicates.copies_among(duplicates.signatures_of(given), duplicates.signatures_of(samples))
        unseen = [own for own, twin in zip(given, twins, strict=True) if twin < 0 and own not in seen]
        if any(sample.has_objects for sample in unseen):
            if len(unseen) < len(given):
                left_out = counted(len(given) - len(unseen), "image")
                log.info(f"Validation leaves out {left_out} of the val split that the model is trained on")
            return Split(samples, unseen, held_out=False)
        if val_was_named:
            log.warning("The validation set that you named is trained on, so its scores are training scores")
            return Split(samples, given, held_out=False)
        log.info("The val split is not used, because the model is trained on all of its images")

    training, validation = hold_out(samples, seed, seen)
    if not validation:
        log.warning("No image can be spared for validation, so the scores are those of the training images")
        return Split(training, training, held_out=False)
    log.info(f"There is no validation split, so {counted(len(validation), 'image')} will serve as one")
    return Split(training, validation, held_out=True)


def hold_out(
    samples: list[Sample], seed: int, seen: Collection[Sample] = ()
) -> tuple[list[Sample], list[Sample]]:
    """Training and validation images. Near-duplicates stay together, and every class stays in training.

    Each group draws a lot from its own content, so its side does not depend on which other images there are.
    """
    usual = min(max(1, _VALIDATION_SHARE * len(samples)), _MOST_VALIDATION_IMAGES)
    fewest = max(1, round(_FEWEST * usual))
    most = min(max(fewest, round(_MOST * usual)), _MOST_VALIDATION_IMAGES)
    pairs = duplicates.near_duplicate_pairs(samples, duplicates.signatures_of(samples))
    groups = [
        sorted((samples[place] for place in places), key=duplicates.name_order)
        for places in duplicates.groups_of(len(samples), pairs)
    ]
    lots = sorted(((_lot(group, seed), group) for group in groups), key=lambda entry: entry[0])

    chosen = _Chosen(samples, seen)
    for lot, group in lots:
        is_wanted = lot < _VALIDATION_SHARE or not chosen.is_enough(fewest)
        if is_wanted and len(chosen.samples) + len(group) <= most:
            chosen.offer(group)
    if not chosen.is_enough(fewest):
        # The groups are too large, as one long video is. Its end then has only one seam with training.
        for part in _from_the_end(max(groups, key=len)):
            if chosen.is_enough(round(usual)):
                break
            chosen.offer(part)
    held = chosen.samples if chosen.is_enough(1) else set()
    return [own for own in samples if own not in held], [own for own in samples if own in held]


def report_leaks(splits: dict[str, list[Sample]]) -> list[Problem]:
    """The val and test images that have a copy or a near-duplicate in train."""
    training = splits.get("train", [])
    others = [(split, sample) for split in ("val", "test") for sample in splits.get(split, [])]
    if not training or not others:
        return []
    samples = [*training, *(sample for _, sample in others)]
    signatures = duplicates.signatures_of(samples)
    copies = duplicates.copies_among(signatures[len(training) :], signatures[: len(training)])
    pairs = map(sorted, zip(*duplicates.near_duplicate_pairs(samples, signatures), strict=True))
    near = {later - len(training): first for first, later in pairs if first < len(training) <= later}

    problems = []
    for place, (split, sample) in enumerate(others):
        if copies[place] >= 0:
            twin = training[copies[place]].image
            message = f"this {split} image is in train too, as {twin}; validation leaves it out"
            problems.append(Problem(Fault.LEAK, sample.image, message))
        elif place in near:
            message = f"this {split} image is a near-duplicate of {training[near[place]].image} in train"
            problems.append(Problem(Fault.NEAR_LEAK, sample.image, message))
    return problems


class _Chosen:
    """The validation images so far."""

    def __init__(self, samples: Sequence[Sample], seen: Collection[Sample]) -> None:
        self.samples: set[Sample] = set()
        self._seen = seen
        self._has_objects = False
        self._left = _images_by_class(samples)

    def is_enough(self, count: int) -> bool:
        """Background alone could not be scored."""
        return len(self.samples) >= count and self._has_objects

    def offer(self, group: Sequence[Sample]) -> None:
        classes = _images_by_class(group)
        takes_a_class_away = any(self._left[label] <= count for label, count in classes.items())
        if not takes_a_class_away and not any(sample in self._seen for sample in group):
            self._left.subtract(classes)
            self.samples.update(group)
            self._has_objects = self._has_objects or bool(classes)


def _images_by_class(samples: Sequence[Sample]) -> Counter[int]:
    return Counter(label for own in samples for label in set(own.labels[own.kinds == Kind.PLAIN].tolist()))


def _lot(group: list[Sample], seed: int) -> float:
    """From 0 to 1. A copy that joins the group later seldom comes first by name, and so changes nothing."""
    source = duplicates.roboflow_source(group[0])
    key = source.encode(errors="backslashreplace") if source else group[0].appearance.digest()
    return int.from_bytes(hashlib.sha256(seed.to_bytes(4) + key).digest()[:8]) / 2**64


def _from_the_end(group: list[Sample]) -> list[list[Sample]]:
    """The group in parts, of which each holds an image with its identical files or its Roboflow versions."""
    parts: dict[object, list[Sample]] = {}
    for sample in reversed(group):
        parts.setdefault(duplicates.roboflow_source(sample) or sample.appearance.digest(), []).append(sample)
    return list(parts.values())
