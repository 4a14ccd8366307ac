"""Hugging Face's `metadata.jsonl`: a line for each image, with its `file_name` and its `objects`."""

import json
from typing import Any

from frcnn.datasets.dataset import Kind
from frcnn.datasets.formats import shapes
from frcnn.datasets.formats.parsing import four_numbers, name_text, read_lines, reading, stated_size
from frcnn.datasets.formats.record import ONLY_CLASS, LabelFile, Record

_BOX_KEYS = ("bbox", "bboxes", "boxes")
_CLASS_KEYS = (
    "category_name",
    "label",
    "labels",
    "category",
    "categories",
    "category_id",
    "class",
    "classes",
)


def read(path: str) -> LabelFile | None:
    """None for a file of another kind, such as captions."""
    lines = read_lines(path)
    if not any('"file_name"' in line and '"objects"' in line for line in lines):
        return None
    records = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            with reading(f"{path}: line {number}"):
                records.append(_record(path, json.loads(line)))
    return LabelFile(path, [], records)


def _record(path: str, entry: dict[str, Any]) -> Record:
    size = stated_size(entry.get("width"), entry.get("height"))
    record = Record(path, str(entry["file_name"]), size, layout_in_doubt=True)
    for own in _one_by_one(entry["objects"] or []):
        box = next((own[key] for key in _BOX_KEYS if key in own), None)
        name = next((own[key] for key in _CLASS_KEYS if key in own), ONLY_CLASS)
        kind = Kind.of(crowd=bool(own.get("iscrowd") or own.get("is_crowd")))
        record.add(name_text(name), shapes.from_corner(*four_numbers(box)), kind)
    return record


def _one_by_one(objects: Any) -> Any:
    """`objects` usually holds a list for each property, and sometimes an entry for each object."""
    if not isinstance(objects, dict):
        return objects
    columns = {key: values for key, values in objects.items() if values}
    if len(set(map(len, columns.values()))) > 1:
        raise ValueError(f"the lists {', '.join(columns)} of `objects` differ in length")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
