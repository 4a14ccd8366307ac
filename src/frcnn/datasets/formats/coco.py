"""COCO JSON: one file for many images, with boxes as `x y width height` in pixels."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind, Labelling, Sample
from frcnn.datasets.formats import shapes
from frcnn.datasets.formats.parsing import four_numbers, name_text, number, read_json, reading, stated_size
from frcnn.datasets.formats.record import LabelFile, Record
from frcnn.utils.arrays import Box

_YES = (1, "1", "true")


@dataclass(kw_only=True)
class CocoFile(LabelFile):
    # Keyed by the id as text, because tools write 1 and "1" alike.
    images: dict[str, Record]
    categories: dict[str, str]


class _Annotation(NamedTuple):
    image_id: Any
    category_id: Any
    box: Box
    kind: Kind
    area: float


def id_text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def read(path: str) -> CocoFile | None:
    """None for a JSON file of another kind, such as captions."""
    content = read_json(path, _compact)
    lists = ("images", "annotations", "categories")
    if not isinstance(content, dict) or not all(isinstance(content.get(key), list) for key in lists):
        return None
    annotations = content["annotations"]
    if annotations and not any(isinstance(entry, _Annotation) for entry in annotations):
        return None

    with reading(path):
        listed = sorted(content["categories"], key=lambda c: (len(id_text(c["id"])), id_text(c["id"])))
        categories = {id_text(category["id"]): name_text(category["name"]) for category in listed}
        images = _images(path, content)
        if len(set(categories.values())) < len({str(category["name"]) for category in listed}):
            raise ValueError("two categories have the same id")
        dropped = []
        for entry in annotations:
            if not isinstance(entry, _Annotation):
                dropped.append(f"annotation {entry.get('id')} lacks an image_id, a category_id or a bbox")
                continue
            image_id, category_id, box, kind, area = entry
            record = images.get(id_text(image_id))
            name = categories.get(id_text(category_id))
            if name is None:
                raise ValueError(
                    f"an annotation refers to category {category_id}, which the file does not list"
                )
            if record is None:
                dropped.append(f"an annotation refers to image {image_id}, which the file does not list")
            else:
                record.add(name, box, kind, area)

        # Roboflow lists a parent of all classes as category 0.
        used = {name for record in images.values() for name in record.names}
        parents = {c.get("supercategory") for c in listed if c.get("supercategory") != c["name"]}
        classes = [name for name in categories.values() if name in used or name not in parents]
        keypoints = any(category.get("keypoints") for category in listed)
    return CocoFile(
        path, classes, list(images.values()), keypoints, dropped, images=images, categories=categories
    )


def _images(path: str, content: dict[str, Any]) -> dict[str, Record]:
    # Label Studio states the size of the stored pixels, and gives the boxes on the upright image.
    upright = "Label Studio" in str(content.get("info"))
    images: dict[str, Record] = {}
    for image in content["images"]:
        size = stated_size(image.get("width"), image.get("height"))
        record = Record(path, str(image["file_name"]), size, layout_in_doubt=not upright, upright=upright)
        if images.setdefault(id_text(image["id"]), record).image != record.image:
            raise ValueError("two images have the same id, so their boxes cannot be told apart")
    return images


def _compact(entry: dict[str, Any]) -> Any:
    """Shrinks each annotation as it is parsed: with their masks, a million would take gigabytes."""
    if "image_id" not in entry or "category_id" not in entry:
        return entry
    try:
        box = _box(entry)
    except ValueError as error:
        raise ValueError(f"annotation {entry.get('id')}: {error}") from None
    if box is None:
        return entry
    kind = Kind.of(crowd=entry.get("iscrowd") in _YES, difficult=entry.get("difficult") in _YES)
    area = float(entry.get("area") or math.nan)
    return _Annotation(entry["image_id"], entry["category_id"], box, kind, area)


def _box(entry: dict[str, Any]) -> Box | None:
    values = four_numbers(entry["bbox"]) if entry.get("bbox") else None
    if not (values and any(values)) and entry.get("segmentation"):
        return _around(entry["segmentation"])
    if values is None:
        return None
    box = shapes.from_corner(*values)
    attributes = entry.get("attributes")
    if isinstance(attributes, dict) and attributes.get("rotation"):  # CVAT gives the box before its turn
        return shapes.turned(box, number(str(attributes["rotation"]), "rotation"))
    return box


def _around(segmentation: Any) -> Box | None:
    """Polygons, or a run-length encoded mask."""
    if isinstance(segmentation, dict):
        from faster_coco_eval.core import mask

        if isinstance(segmentation["counts"], list):
            segmentation = mask.frPyObjects(segmentation, *segmentation["size"])
        return shapes.from_corner(*map(float, mask.toBbox(segmentation)))
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    values = [float(value) for polygon in polygons for value in polygon]
    return shapes.bounds(values[::2], values[1::2]) if values else None


def image_folder(split: str) -> str:
    return f"images/{_subset(split)}"


def _subset(split: str) -> str:
    return "default" if split == "all" else split  # CVAT's name


def write(dataset: Dataset, folder: Path) -> None:
    """In the folders that CVAT expects, and with ids from 1. `difficult` is a key of frcnn's own."""
    categories = [{"id": i, "name": name, "supercategory": ""} for i, name in enumerate(dataset.classes, 1)]
    (folder / "annotations").mkdir()
    for split, samples in dataset.splits.items():
        if all(sample.labelling is Labelling.PENDING for sample in samples):
            continue
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id, sample in enumerate(samples, 1):
            name = files.name_of(sample.image)
            images.append({"id": image_id, "file_name": name, "width": sample.width, "height": sample.height})
            for entry in _annotations(sample):
                annotations.append({"id": len(annotations) + 1, "image_id": image_id} | entry)
        content = {
            "info": {},
            "licenses": [],
            "categories": categories,
            "images": images,
            "annotations": annotations,
        }
        (folder / f"annotations/instances_{_subset(split)}.json").write_text(json.dumps(content))


def _annotations(sample: Sample) -> Iterator[dict[str, Any]]:
    for row, (label, (x1, y1, x2, y2), kind, area) in enumerate(sample.objects()):
        entry = {
            "category_id": label + 1,
            "bbox": [round(value, 4) for value in (x1, y1, x2 - x1, y2 - y1)],
            "area": round(area, 4),
            "segmentation": [],
            "iscrowd": int(kind == Kind.CROWD),
        }
        if kind == Kind.DIFFICULT:
            entry["difficult"] = 1
        if (score := sample.score_of(row)) is not None:
            entry["score"] = score
        if note := sample.note_of(row):
            entry["attributes"] = {"note": note}
        yield entry
