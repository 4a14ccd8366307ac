"""Keeps training and validation images apart."""

from collections import Counter, defaultdict

import numpy as np

from frcnn.datasets.dataset import Dataset, Kind, Problem, Sample
from frcnn.datasets.identity import content_keys
from frcnn.errors import FrcnnError
from frcnn.utils.console import counted, log

_VALIDATION_SHARE = 0.15
_MOST_VALIDATION_IMAGES = 2000


def report_leaks(splits: dict[str, list[Sample]]) -> list[Problem]:
    """Images that are scored and also trained on."""
    if "train" not in splits or len(splits) == 1:
        return []
    keys = content_keys([sample.image for samples in splits.values() for sample in samples])
    trained = {keys[sample.image]: sample.image for sample in splits["train"]}
    return [
        Problem(
            sample.image, f"this {split} image is in train too, as {twin}; kept, but it inflates the score"
        )
        for split in ("val", "test")
        for sample in splits.get(split, [])
        if (twin := trained.get(keys[sample.image]))
    ]


def training_split_name(dataset: Dataset) -> str:
    """The train split or, in a set that has none, its only labelled one."""
    labelled = dataset.labelled()
    return "train" if "train" in dataset.splits or len(labelled) != 1 else next(iter(labelled))


def has_validation_split(dataset: Dataset) -> bool:
    """A labelled one, besides the split that is trained on."""
    return "val" in dataset.labelled() and training_split_name(dataset) != "val"


def training_split(dataset: Dataset) -> tuple[str, list[Sample]]:
    name = training_split_name(dataset)
    labelled = dataset.labelled()
    if name not in labelled:
        raise FrcnnError(f"{dataset.source}: there is no train split with objects to learn from")
    return name, labelled[name]


def training_and_validation(dataset: Dataset, seed: int) -> tuple[list[Sample], list[Sample], bool]:
    """Images to train on, images to validate on, and whether those had to be taken from the former."""
    _, samples = training_split(dataset)
    if has_validation_split(dataset):
        return samples, dataset.splits["val"], False
    training, validation = hold_out(samples, seed)
    if not validation:
        log.warning("No image can be spared for validation, so the scores are those of the training images")
        return training, training, False
    log.info(f"There is no validation split, so {counted(len(validation), 'image')} will serve as one")
    return training, validation, True


def hold_out(samples: list[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    """Training and validation images. Every class stays in training, and identical files stay together."""
    keys = content_keys([sample.image for sample in samples])
    by_content = defaultdict(list)
    for sample in samples:
        by_content[keys[sample.image]].append(sample)
    groups = list(by_content.values())
    classes = [{int(label) for s in group for label in s.labels[s.kinds == Kind.PLAIN]} for group in groups]
    left = Counter(label for labels in classes for label in labels)

    wanted = min(max(1, round(_VALIDATION_SHARE * len(samples))), _MOST_VALIDATION_IMAGES)
    held: set[Sample] = set()
    for place in np.random.default_rng(seed).permutation(len(groups)):
        if len(held) >= wanted:
            break
        # Background alone could not be scored, so a labelled image comes first.
        if (held or classes[place]) and all(left[label] > 1 for label in classes[place]):
            left.subtract(classes[place])
            held.update(groups[place])
    return [s for s in samples if s not in held], [s for s in samples if s in held]
