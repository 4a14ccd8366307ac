"""LabelMe: one JSON file an image, with shapes as points in pixels."""

import json
import math
from pathlib import Path
from typing import Any

from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind, Labelling, Sample
from frcnn.datasets.formats import shapes
from frcnn.datasets.formats.parsing import name_text, number, read_json, reading, stated_size, write_lines
from frcnn.datasets.formats.record import Record

CLASS_LIST = "labels.txt"
_AREAS = ("rectangle", "polygon", "mask", "rotation", "oriented_rectangle", "circle")
_NO_OBJECTS = ("__ignore__", "_background_")
_VERSION = "5.4.1"  # LabelMe warns of a file from another major version

_Point = tuple[float, float]


def read(path: str) -> Record:
    """Shapes of one label and one `group_id` are the parts of one object."""
    content = read_json(path)
    with reading(path):
        if not isinstance(content, dict) or "shapes" not in content:
            raise ValueError("not a LabelMe file: it has no `shapes`")
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        record = Record(path, files.stem_of(path), size)
        objects: dict[tuple[str, object], tuple[Kind, list[_Point]]] = {}
        for place, shape in enumerate(content["shapes"]):
            form = (shape.get("shape_type") or "polygon").strip().lower()
            name = name_text(shape["label"])
            if name in _NO_OBJECTS or form not in _AREAS or not shape["points"]:
                record.skipped += (name if name in _NO_OBJECTS else form,)
                continue
            group = place if shape.get("group_id") in (None, "") else str(shape["group_id"])
            _, points = objects.setdefault((name, group), (_kind(shape), []))
            points += _outline(shape, form)
        for (name, _), (kind, points) in objects.items():
            record.add(name, shapes.bounds(*zip(*points, strict=True)), kind)
    return record


def _outline(shape: dict[str, Any], form: str) -> list[_Point]:
    points = [(number(str(x), "a point's x"), number(str(y), "a point's y")) for x, y in shape["points"]]
    if form != "circle":
        return points
    radius = math.dist(points[0], points[1])
    x1, y1, x2, y2 = shapes.ellipse(*points[0], radius, radius)
    return [(x1, y1), (x2, y2)]


def _kind(shape: dict[str, Any]) -> Kind:
    flags = shape.get("flags") or {}
    difficult = shape.get("difficult") or flags.get("difficult")
    return Kind.of(crowd=bool(flags.get("iscrowd")), difficult=bool(difficult))


def image_folder(split: str) -> str:
    return "images" if split == "all" else split


def write(dataset: Dataset, folder: Path) -> None:
    write_lines(dataset.classes, folder / CLASS_LIST)
    for sample in dataset.samples():
        if sample.labelling is not Labelling.PENDING:
            Path(sample.image).with_suffix(".json").write_text(json.dumps(_document(sample, dataset.classes)))


def _document(sample: Sample, classes: list[str]) -> dict[str, Any]:
    flags = {Kind.PLAIN: {}, Kind.DIFFICULT: {"difficult": True}, Kind.CROWD: {"iscrowd": True}}
    drawn = []
    for row, (label, box, kind, _) in enumerate(sample.objects()):
        corners = [round(value, 4) for value in box]
        shape: dict[str, Any] = {
            "label": classes[label],
            "points": [corners[:2], corners[2:]],
            "group_id": None,
            "description": sample.note_of(row),
            "shape_type": "rectangle",
            "flags": flags[Kind(kind)],
        }
        if (score := sample.score_of(row)) is not None:
            shape["score"] = score
        drawn.append(shape)
    return {
        "version": _VERSION,
        "flags": {},
        "shapes": drawn,
        "imagePath": files.name_of(sample.image),
        "imageData": None,
        "imageHeight": sample.height,
        "imageWidth": sample.width,
    }
