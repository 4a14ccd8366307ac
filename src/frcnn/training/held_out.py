"""Which images of a dataset a model was trained on, and which it may be scored on."""

import os
from dataclasses import replace
from pathlib import Path

from frcnn.datasets.dataset import Dataset, Sample
from frcnn.datasets.formats.parsing import read_json, reading
from frcnn.datasets.identity import name_and_length
from frcnn.datasets.splitting import has_validation_split, training_split_name
from frcnn.datasets.trained_on import recognised
from frcnn.errors import FrcnnError
from frcnn.model.spec import ModelSpec
from frcnn.training.run_folder import SPLIT
from frcnn.utils.console import counted, log
from frcnn.utils.outputs import write_json


def save(folder: Path, samples: list[Sample]) -> None:
    identities = (name_and_length(sample.image) for sample in samples)
    write_json(folder / SPLIT, {"val": [{"file": name, "bytes": length} for name, length in identities]})


def trained_on(samples: list[Sample], spec: ModelSpec, folder: Path | None) -> set[Sample]:
    """`folder` holds the model's file. A model from before format 3 has only the `split.json` there."""
    if spec.trained_on:
        return recognised(samples, spec.trained_on)
    path = str(folder / SPLIT) if folder else ""
    if not os.path.isfile(path):
        return set()
    with reading(path):
        saved = {(entry["file"], entry["bytes"]) for entry in read_json(path)["val"]}
    held = {sample for sample in samples if name_and_length(sample.image) in saved}
    # A few shared images do not make it the same set.
    return set(samples) - held if 2 * len(held) > len(saved) else set()


def split_to_score(
    dataset: Dataset, wanted: str | None, spec: ModelSpec, folder: Path | None
) -> tuple[str, list[Sample]]:
    """The split that the user asks for. By default, only images that the model was not trained on."""
    name = training_split_name(dataset)
    asks_for_a_made_split = wanted in (None, "train") or (wanted == "val" and name != "val")
    if asks_for_a_made_split and name in dataset.splits and not has_validation_split(dataset):
        # A run takes its validation images from this split, and so does this.
        seen, unseen = _divided(dataset.splits[name], spec, folder)
        if seen and _can_be_scored(unseen):
            if wanted != "train":
                _say_left_out(seen)
            return replace(dataset, splits={"train": seen, "val": unseen}).split_to_score(wanted)

    split, samples = dataset.split_to_score(wanted)
    if wanted or not spec.trained_on:
        return split, samples
    seen, unseen = _divided(samples, spec, folder)
    if _can_be_scored(unseen):
        _say_left_out(seen)
        return split, unseen
    if split == "val" and has_validation_split(dataset):  # a run does without such a split too
        others = {key: own for key, own in dataset.splits.items() if key != "val"}
        return split_to_score(replace(dataset, splits=others), None, spec, folder)
    raise FrcnnError(
        f"{dataset.source}: the model was trained on every labelled image of the {split} split, so a score "
        f"would flatter it; --split {split} scores them anyway"
    )


def _divided(
    samples: list[Sample], spec: ModelSpec, folder: Path | None
) -> tuple[list[Sample], list[Sample]]:
    seen = trained_on(samples, spec, folder)
    return [own for own in samples if own in seen], [own for own in samples if own not in seen]


def _can_be_scored(samples: list[Sample]) -> bool:
    return any(sample.has_objects for sample in samples)


def _say_left_out(seen: list[Sample]) -> None:
    if seen:
        log.info(f"The scores leave out {counted(len(seen), 'image')} that the model was trained on")
