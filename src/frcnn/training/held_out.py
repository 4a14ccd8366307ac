"""`split.json`: the validation images that a run set aside from a set without such a split."""

import os
from dataclasses import replace
from pathlib import Path

from frcnn.datasets.dataset import Dataset, Sample
from frcnn.datasets.formats.parsing import read_json, reading
from frcnn.datasets.identity import name_and_length
from frcnn.datasets.splitting import has_validation_split, training_split_name
from frcnn.training.run_folder import SPLIT
from frcnn.utils.outputs import write_json


def save(folder: Path, samples: list[Sample]) -> None:
    identities = (name_and_length(sample.image) for sample in samples)
    write_json(folder / SPLIT, {"val": [{"file": name, "bytes": length} for name, length in identities]})


def restore(folder: Path, dataset: Dataset) -> Dataset:
    """The dataset as the run in `folder` split it, so that a model is not scored on what it trained on."""
    name = training_split_name(dataset)
    path = str(folder / SPLIT)
    if name not in dataset.splits or has_validation_split(dataset) or not os.path.isfile(path):
        return dataset
    with reading(path):
        saved = {(entry["file"], entry["bytes"]) for entry in read_json(path)["val"]}
    held = [sample for sample in dataset.splits[name] if name_and_length(sample.image) in saved]
    if 2 * len(held) <= len(saved):  # a few shared images do not make it the same set
        return dataset
    rest = sorted(set(dataset.splits[name]) - set(held), key=lambda sample: sample.image)
    return replace(dataset, splits={**dataset.splits, "train": rest, "val": held})
