"""The VGG Image Annotator, versions 1 and 2: its JSON export or its saved project. Coordinates are pixels."""

import math
from typing import Any

from frcnn.datasets.formats import shapes
from frcnn.datasets.formats.parsing import name_text, numbers_at, read_json, reading
from frcnn.datasets.formats.record import CLASS_KEYS, ONLY_CLASS, LabelFile, Record, plain_key
from frcnn.utils.arrays import Box


def read(path: str) -> LabelFile | None:
    """None for a JSON file of another kind."""
    content = read_json(path)
    if isinstance(content, dict):
        content = content.get("_via_img_metadata", content)
    entries = list(content.values()) if isinstance(content, dict) else content
    if not isinstance(entries, list) or not entries or not all(map(_is_entry, entries)):
        return None
    with reading(path):
        return from_regions(
            path, [(str(own["filename"]), region) for own in entries for region in _regions(own)]
        )


def from_regions(path: str, regions: list[tuple[str, dict[str, Any]]]) -> LabelFile:
    """VIA lists every image that was opened, so one without regions is taken as not labelled yet."""
    key = _class_key([region.get("region_attributes") or {} for _, region in regions])
    records: dict[str, Record] = {}
    for image, region in regions:
        record = records.setdefault(image, Record(path, image))
        shape = region["shape_attributes"]
        names = _chosen((region.get("region_attributes") or {}).get(key)) if key else [ONLY_CLASS]
        box = _box(shape)
        if box is None:
            record.skipped += (str(shape["name"]),)
        elif len(names) != 1:
            raise ValueError(f"a region of {image} has {len(names)} values for {key!r}, and needs one class")
        else:
            record.add(names[0], box)
    return LabelFile(path, [], list(records.values()))


def _is_entry(entry: object) -> bool:
    return isinstance(entry, dict) and "filename" in entry and "regions" in entry


def _regions(entry: dict[str, Any]) -> list[dict[str, Any]]:
    regions = entry["regions"]
    return list(regions.values()) if isinstance(regions, dict) else regions


def _class_key(attributes: list[dict[str, Any]]) -> str | None:
    """VIA's users name their own attributes."""
    used = list(dict.fromkeys(key for own in attributes for key, value in own.items() if _chosen(value)))
    usual = [key for word in CLASS_KEYS for key in used if plain_key(key) == word]
    if len(used) > 1 and not usual:
        raise ValueError(
            f"the class could be in {' or '.join(map(repr, used))}; rename that attribute to class"
        )
    return next(iter(usual or used), None)


def _chosen(value: object) -> list[str]:
    """What was typed, or the checkboxes that are ticked."""
    if isinstance(value, dict):
        return [name for name, ticked in value.items() if ticked]
    return [] if value is None or not str(value).strip() else [name_text(value)]


def _box(shape: dict[str, Any]) -> Box | None:
    match shape["name"]:
        case "rect":
            return shapes.from_corner(*numbers_at(shape, "x", "y", "width", "height"))
        case "circle":
            return shapes.ellipse(*numbers_at(shape, "cx", "cy", "r", "r"))
        case "ellipse":
            x, y, radius_x, radius_y, turn = numbers_at({"theta": 0} | shape, "cx", "cy", "rx", "ry", "theta")
            return shapes.ellipse(x, y, radius_x, radius_y, math.degrees(turn))
        case "polygon":
            return shapes.bounds([*map(float, shape["all_points_x"])], [*map(float, shape["all_points_y"])])
    return None
