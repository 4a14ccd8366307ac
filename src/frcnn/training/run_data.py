"""The images that a run trains and validates on: the dataset's own, or crops of them."""

import math
import random
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from frcnn.config import Names, TrainOptions, Unlabelled, listed
from frcnn.datasets.classes import ClassMap, class_map, with_class_map
from frcnn.datasets.dataset import Dataset, Sample
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.splitting import has_validation_split, split_for_training, training_split
from frcnn.errors import FrcnnError
from frcnn.images.depth import range_of_set
from frcnn.model.spec import ModelSpec
from frcnn.training import held_out
from frcnn.training.crop_plan import Cropping
from frcnn.training.crops import Crop, plan_crops, write_crops
from frcnn.training.fingerprint import DatasetFingerprint
from frcnn.training.rare_classes import with_rare_classes_repeated
from frcnn.utils.console import counted, log
from frcnn.weights.presets import Recipe

_IMAGES_FOR_THE_LOSS = 16


@dataclass(frozen=True)
class RunData:
    dataset: Dataset
    training: list[Sample]
    validation: list[Sample]
    held_out: bool  # whether the validation images were taken from the training split
    class_map: ClassMap = field(default_factory=dict)

    @cached_property
    def fingerprint(self) -> DatasetFingerprint:
        given = _given_validation(self.dataset)
        validation = given if given and self.validation is self.training else self.validation
        used = set(validation)
        unused = [sample for sample in given if sample not in used]
        return DatasetFingerprint.of(self.dataset.classes, train=self.training, val=validation, unused=unused)

    def pixel_range(self) -> list[float] | None:
        """Of the training images that have more than 8 bits."""
        extremes = (sample.appearance.glance().extremes for sample in self.training)
        found = range_of_set([own for own in extremes if own])
        return list(found) if found else None


class RunImages(NamedTuple):
    training: list[Sample]  # images or their crops
    validation: list[Sample]  # whole images
    for_the_loss: list[Sample]  # a few of those, or of their crops

    def for_recipe(self, recipe: Recipe) -> RunImages:
        return self._replace(training=with_rare_classes_repeated(self.training)) if recipe.augment else self


def load_run_data(
    data: str | Path,
    val: str | Path | None,
    unlabelled: Unlabelled | None,
    spec: ModelSpec,
    seed: int,
    run_folder: Path | None = None,
    classes: Names | None = None,
) -> RunData:
    """`spec` is the starting model's, and `run_folder` is where its file lies."""
    dataset = load_dataset(data, val, unlabelled)
    mapping = class_map(listed(classes), dataset.classes) if classes else {}
    dataset = _in_classes_for(spec, with_class_map(dataset, mapping))
    if mapping and not dataset.labelled():
        raise FrcnnError(f"{data}: there is no object of {', '.join(dataset.classes)}")
    seen = held_out.trained_on([*training_split(dataset), *_given_validation(dataset)], spec, run_folder)
    return RunData(dataset, *split_for_training(dataset, seed, seen, val_was_named=val is not None), mapping)


def reload_run_data(
    data: str, options: TrainOptions, spec: ModelSpec, saved: DatasetFingerprint, merge_copies: bool
) -> RunData:
    """Split as `saved` says, so that no later rule for splitting can change a run that has begun."""
    dataset = load_dataset(data, options["val"], options["unlabelled"], merge_copies)
    dataset = _in_classes_for(spec, with_class_map(dataset, spec.class_map))
    own = training_split(dataset)
    roles = saved.roles_of(train=own, val=_given_validation(dataset))
    training = [sample for role, sample in roles if role == "train"]
    validation = [sample for role, sample in roles if role == "val"]
    was_held_out = any(role == "val" for role, _ in roles[: len(own)])
    return RunData(dataset, training, validation or training, was_held_out)


def _given_validation(dataset: Dataset) -> list[Sample]:
    return dataset.splits["val"] if has_validation_split(dataset) else []


def _in_classes_for(spec: ModelSpec, dataset: Dataset) -> Dataset:
    if spec.head_width or len(dataset.classes) == 1:
        return dataset
    log.warning(
        f"This model finds objects without naming them: the {len(dataset.classes)} classes become one"
    )
    return dataset.as_one_class("object")


def run_images(
    data: RunData,
    cropping: Cropping | None,
    spec: ModelSpec,
    scratch: Path,
    most: int | None = None,
    deadline: float = math.inf,
) -> RunImages:
    """Crops are written to `scratch`: the first `most` of them, or as many as `deadline` allows."""
    validation = _shuffled(data.validation)
    few = validation[:_IMAGES_FOR_THE_LOSS]
    if cropping is None:
        return RunImages(data.training, validation, few)
    tiling = cropping.tiling
    rule = spec.resize_rule
    crops = write_crops(training_crops(data.training, cropping, scratch)[:most], tiling, rule, deadline)
    log.info(
        f"The images are not resized whole: training uses {counted(len(crops), 'crop')} at "
        f"{tiling.scale:.0%} of full size, and prediction uses overlapping tiles of {tiling.tile} px "
        "(--tile changes this)"
    )
    for_the_loss = plan_crops(few, cropping, scratch / "val")[:_IMAGES_FOR_THE_LOSS]
    return RunImages(crops, validation, write_crops(for_the_loss, tiling, rule))


def training_crops(samples: list[Sample], cropping: Cropping, scratch: Path) -> list[Crop]:
    """Their files are not written yet."""
    crops = plan_crops(_shuffled(samples), cropping, scratch / "train")
    if not crops:
        tile = cropping.tiling.tile
        raise FrcnnError(f"no object fits in a crop of tiles of {tile} px; raise tile, or set it to 0")
    return crops


def _shuffled(samples: list[Sample]) -> list[Sample]:
    """With a labelled image first: a short budget may only reach the start of the list."""
    samples = random.Random(0).sample(samples, len(samples))
    first_labelled = next(place for place, sample in enumerate(samples) if sample.has_objects)
    samples.insert(0, samples.pop(first_labelled))
    return samples
