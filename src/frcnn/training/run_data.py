"""The images that a run trains and validates on: the dataset's own, or crops of them."""

import math
import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from frcnn.datasets.dataset import Dataset, Sample
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.splitting import training_and_validation
from frcnn.errors import FrcnnError
from frcnn.model.spec import ModelSpec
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

    @cached_property
    def fingerprint(self) -> DatasetFingerprint:
        return DatasetFingerprint.of(self.dataset.classes, train=self.training, val=self.validation)


class RunImages(NamedTuple):
    training: list[Sample]  # images or their crops
    validation: list[Sample]  # whole images
    for_the_loss: list[Sample]  # a few of those, or of their crops

    def for_recipe(self, recipe: Recipe) -> "RunImages":
        return self._replace(training=with_rare_classes_repeated(self.training)) if recipe.augment else self


def load_run_data(data: str | Path, val: str | Path | None, spec: ModelSpec, seed: int) -> RunData:
    dataset = load_dataset(data, val)
    if not spec.head_width and len(dataset.classes) > 1:
        log.warning(
            f"This model finds objects without naming them: the {len(dataset.classes)} classes become one"
        )
        dataset = dataset.as_one_class("object")
    return RunData(dataset, *training_and_validation(dataset, seed))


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
    padding = spec.resize_rule.padding_colour
    crops = write_crops(training_crops(data.training, cropping, scratch)[:most], tiling, padding, deadline)
    log.info(
        f"The images are not resized whole: training uses {counted(len(crops), 'crop')} at "
        f"{tiling.scale:.0%} of full size, and prediction uses overlapping tiles of {tiling.tile} px "
        "(--tile changes this)"
    )
    for_the_loss = plan_crops(few, cropping, scratch / "val")[:_IMAGES_FOR_THE_LOSS]
    return RunImages(crops, validation, write_crops(for_the_loss, tiling, padding))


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
