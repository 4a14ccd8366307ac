"""Scores a COCO results file, from any detector."""

import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from frcnn.config import ScoreOptions, checked, lists_options
from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Sample
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.fixing import class_name
from frcnn.datasets.formats import coco
from frcnn.datasets.formats.parsing import read_json, reading
from frcnn.datasets.formats.record import COLUMNS, Record
from frcnn.detections import Detections
from frcnn.errors import FrcnnError
from frcnn.metrics.scores import Scores, score


class _GroundTruth(NamedTuple):
    split: str
    samples: list[Sample]
    classes: list[str]
    # What the results may write as image_id and as category_id.
    image_places: dict[str, int]
    class_places: dict[str, int]


@lists_options(ScoreOptions)
def score_results(results: str | Path, data: str | Path, **options: Unpack[ScoreOptions]) -> Scores:
    """Scores another detector's results. COCO labels are used as written, and their images are not needed.

    Args:
        results: A JSON list of `image_id`, `category_id`, `bbox` and `score`.
        data: A dataset, as for `Detector.val`.

    Example:
        print(frcnn.score_results("results.json", "annotations.json").AP)
    """
    chosen = checked(ScoreOptions, options)
    path = str(results)
    entries = read_json(path)
    if not isinstance(entries, list):
        raise FrcnnError(
            f"{path}: not a COCO results file, which is a list of image_id, category_id, bbox, score"
        )
    truth = _coco_truth(str(data), chosen["split"]) or _dataset_truth(
        load_dataset(data, unlabelled=chosen["unlabelled"]), chosen["split"]
    )

    rows = defaultdict(list)
    with reading(path):
        for number, entry in enumerate(entries, 1):
            image = truth.image_places.get(coco.id_text(entry["image_id"]))
            label = truth.class_places.get(coco.id_text(entry["category_id"]))
            if image is None or label is None:
                key = "image_id" if image is None else "category_id"
                raise ValueError(
                    f"entry {number}: {key} {entry[key]!r} is not in split {truth.split} of {data}"
                )
            values = [*map(float, entry["bbox"]), float(entry["score"])]
            if len(values) != 5 or not all(map(math.isfinite, values)):
                raise ValueError(f"entry {number}: the bbox must be four numbers, and the score one")
            rows[image].append((*values, label))
    found = [_detections(rows[place], sample, truth.classes) for place, sample in enumerate(truth.samples)]
    return score(truth.samples, found, truth.classes, truth.split, chosen["iou"])


def _detections(rows: list[tuple[float, ...]], sample: Sample, classes: list[str]) -> Detections:
    values: Any = np.array(sorted(rows, key=lambda row: -row[4])).reshape(-1, 6)
    values[:, 2:4] += values[:, :2]
    return Detections(
        values[:, :4], values[:, 4], values[:, 5].astype(np.int64), classes, sample.width, sample.height
    )


def _coco_truth(data: str, wanted: str | None) -> _GroundTruth | None:
    paths = files.walk(data) if os.path.isdir(data) else [data]
    labelled = [coco.read(path) for path in paths if files.suffix_of(path) == ".json"]
    by_split: dict[str, coco.CocoFile] = {}
    for file in sorted(filter(None, labelled), key=lambda file: file.secondary):
        name = files.named_split(file.path.removeprefix(data)) or (wanted if file.path == data else None)
        first = by_split.setdefault(name or "all", file)
        if first is not file and not file.secondary:
            raise FrcnnError(
                f"{first.path} and {file.path} each have their own ids; name the one to score on"
            )
    if not by_split:
        return None

    # pycocotools breaks ties between scores by the order of the image ids.
    ids = {name: sorted(file.images, key=lambda i: (len(i), i)) for name, file in by_split.items()}
    names = (name for file in by_split.values() for name in file.categories.values())
    classes = list(dict.fromkeys(map(class_name, names)))
    places = {name: place for place, name in enumerate(classes)}
    splits = {
        name: [_as_written(file.images[i], places) for i in ids[name]] for name, file in by_split.items()
    }
    split, samples = Dataset(data, "coco", classes, splits).split_to_score(wanted)
    categories = {key: places[class_name(name)] for key, name in by_split[split].categories.items()}
    return _GroundTruth(
        split, samples, classes, {key: place for place, key in enumerate(ids[split])}, categories
    )


def _as_written(record: Record, places: dict[str, int]) -> Sample:
    rows: Any = np.array(record.rows).reshape(-1, COLUMNS)
    labels = np.array([places[class_name(name)] for name in record.names], np.int64)
    areas = np.where(np.isnan(rows[:, 5]), (rows[:, 2:4] - rows[:, :2]).prod(1), rows[:, 5])
    return Sample(record.image, 0, 0, rows[:, :4], labels, rows[:, 4].astype(np.uint8), areas)


def _dataset_truth(dataset: Dataset, wanted: str | None) -> _GroundTruth:
    """Other formats have no ids: an image goes by its name or stem, a class by its name or number."""
    split, samples = dataset.split_to_score(wanted)
    claims = defaultdict(set)
    for place, sample in enumerate(samples):
        stem = files.stem_of(sample.image)
        for key in (files.name_of(sample.image), stem, str(int(stem)) if stem.isdecimal() else stem):
            claims[key].add(place)
    images = {key: places.pop() for key, places in claims.items() if len(places) == 1}
    classes = {str(place): place for place in range(len(dataset.classes))}
    classes |= {name: place for place, name in enumerate(dataset.classes)}
    return _GroundTruth(split, samples, dataset.classes, images, classes)
