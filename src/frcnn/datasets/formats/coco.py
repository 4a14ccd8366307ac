"""COCO JSON: one file for many images, with boxes as `x y width height` in pixels."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind
from frcnn.datasets.formats.parsing import name_text, read_json, reading, stated_size
from frcnn.datasets.formats.record import LabelFile, Record

_YES = (1, "1", "true")


@dataclass(kw_only=True)
class CocoFile(LabelFile):
    # Keyed by the id as text, because tools write 1 and "1" alike.
    images: dict[str, Record]
    categories: dict[str, str]


class _Annotation(NamedTuple):
    image_id: Any
    category_id: Any
    x: float
    y: float
    width: float
    height: float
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
        images = {
            id_text(image["id"]): Record(
                path, str(image["file_name"]), stated_size(image.get("width"), image.get("height"))
            )
            for image in content["images"]
        }
        if len(images) < len(content["images"]):
            raise ValueError("two images have the same id, so their boxes cannot be told apart")
        if len(set(categories.values())) < len({str(category["name"]) for category in listed}):
            raise ValueError("two categories have the same id")
        dropped = []
        for entry in annotations:
            if not isinstance(entry, _Annotation):
                dropped.append(f"annotation {entry.get('id')} lacks an image_id, a category_id or a bbox")
                continue
            image_id, category_id, x, y, width, height, kind, area = entry
            record = images.get(id_text(image_id))
            name = categories.get(id_text(category_id))
            if name is None:
                raise ValueError(
                    f"an annotation refers to category {category_id}, which the file does not list"
                )
            if record is None:
                dropped.append(f"an annotation refers to image {image_id}, which the file does not list")
            else:
                record.add(name, (x, y, x + width, y + height), kind, area)

        # Roboflow lists a parent of all classes as category 0.
        used = {name for record in images.values() for name in record.names}
        parents = {c.get("supercategory") for c in listed if c.get("supercategory") != c["name"]}
        classes = [name for name in categories.values() if name in used or name not in parents]
        keypoints = any(category.get("keypoints") for category in listed)
    return CocoFile(
        path, classes, list(images.values()), keypoints, dropped, images=images, categories=categories
    )


def _compact(entry: dict[str, Any]) -> Any:
    """Shrinks each annotation as it is parsed: with their masks, a million would take gigabytes."""
    box = entry.get("bbox")
    if not box or "image_id" not in entry or "category_id" not in entry:
        return entry
    try:
        x, y, width, height = map(float, box)
    except (TypeError, ValueError):
        raise ValueError(f"annotation {entry.get('id')}: the bbox {box!r:.60} is not four numbers") from None
    kind = Kind.of(crowd=entry.get("iscrowd") in _YES, difficult=entry.get("difficult") in _YES)
    area = float(entry.get("area") or math.nan)
    return _Annotation(entry["image_id"], entry["category_id"], x, y, width, height, kind, area)


def image_folder(split: str) -> str:
    return split


def write(dataset: Dataset, folder: Path) -> None:
    """Ids count from 1, which CVAT requires. `difficult` is a key of frcnn's own."""
    categories = [{"id": i, "name": name, "supercategory": ""} for i, name in enumerate(dataset.classes, 1)]
    for split, samples in dataset.splits.items():
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id, sample in enumerate(samples, 1):
            name = files.name_of(sample.image)
            images.append({"id": image_id, "file_name": name, "width": sample.width, "height": sample.height})
            for label, (x1, y1, x2, y2), kind, area in sample.objects():
                entry = {"id": len(annotations) + 1, "image_id": image_id, "category_id": label + 1}
                box = [round(value, 4) for value in (x1, y1, x2 - x1, y2 - y1)]
                details = {
                    "bbox": box,
                    "area": round(area, 4),
                    "segmentation": [],
                    "iscrowd": int(kind == Kind.CROWD),
                }
                annotations.append(entry | details | ({"difficult": 1} if kind == Kind.DIFFICULT else {}))
        content = {
            "info": {},
            "licenses": [],
            "categories": categories,
            "images": images,
            "annotations": annotations,
        }
        (folder / split / "_annotations.coco.json").write_text(json.dumps(content))
