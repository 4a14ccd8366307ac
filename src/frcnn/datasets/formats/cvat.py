"""CVAT XML 1.1: one file for a task's images, or for the frames of its video. Coordinates are pixels."""

import json
import xml.etree.ElementTree as ET
from pathlib import Path
from typing import Any

from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind, Labelling, Sample
from frcnn.datasets.formats import shapes
from frcnn.datasets.formats.parsing import (
    element,
    name_text,
    number,
    read_xml,
    reading,
    stated_size,
    write_xml,
)
from frcnn.datasets.formats.record import LabelFile, Record

ANNOTATIONS = "annotations.xml"
LABELS = "labels.json"  # for the Raw tab of CVAT's label editor

# Each attribute's input type and values. The first value is the default.
_ATTRIBUTES = {
    "score": ("text", [""]),
    "note": ("text", [""]),
    "difficult": ("checkbox", ["false"]),
    "is_crowd": ("checkbox", ["false"]),
}


def read(path: str) -> LabelFile | None:
    """None for an XML file of another kind."""
    root = read_xml(path)
    if root.tag != "annotations":
        return None
    with reading(path):
        records = []
        for image in root.findall("image"):
            record = _record(path, image.attrib["name"], image)
            record.size = stated_size(image.get("width"), image.get("height"))
            for shape in image:
                _add(record, shape.attrib["label"], shape)
            records.append(record)
        frames: dict[tuple[str, int], Record] = {}
        for track in root.findall("track"):
            for shape in track:
                frame = int(shape.attrib["frame"])
                record = _record(path, f"frame_{frame:06}", track)
                record = frames.setdefault((track.get("subset", ""), frame), record)
                if shape.get("outside") != "1":
                    _add(record, track.attrib["label"], shape)
        classes = [name.text for name in root.findall("meta//labels/label/name") if name.text]
    return LabelFile(path, classes, records + [frames[key] for key in sorted(frames)])


def _record(path: str, name: str, entry: ET.Element) -> Record:
    """A project's subsets may share names, and each has a folder of its own."""
    subset = entry.get("subset", "")
    return Record(path, f"{subset}/{name}" if subset else name, split=files.named_split(subset))


def _add(record: Record, name: str, shape: ET.Element) -> None:
    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), f"{key} of a {shape.tag} in {record.image}") for key in keys]

    degrees = number(shape.get("rotation", "0"), "rotation")
    if shape.tag == "box":
        x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
        box = shapes.turned((x1, y1, x2, y2), degrees)
    elif shape.tag == "ellipse":
        x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
        box = shapes.ellipse(x, y, radius_x, radius_y, degrees)
    elif shape.tag == "mask":
        box = shapes.from_corner(*values("left", "top", "width", "height"))
    elif shape.tag == "polygon":
        points = [float(value) for value in shape.attrib["points"].replace(";", ",").split(",")]
        box = shapes.bounds(points[::2], points[1::2])
    else:
        record.skipped += (shape.tag,)
        return
    flags = {part.get("name") for part in shape if (part.text or "").strip().lower() in ("true", "1")}
    kind = Kind.of(crowd=bool(flags & {"is_crowd", "iscrowd"}), difficult="difficult" in flags)
    record.add(name_text(name), box, kind)


def write(dataset: Dataset, folder: Path) -> None:
    """A set with splits is a project with subsets, and one without is a task."""
    labelled = [
        (split, sample)
        for split, samples in dataset.splits.items()
        for sample in samples
        if sample.labelling is not Labelling.PENDING
    ]
    images = [_image(number, *own, dataset.classes) for number, own in enumerate(labelled)]
    used = {attribute.get("name") for image in images for attribute in image.iter("attribute")}
    attributes = [_declaration(name) for name in _ATTRIBUTES if name in used]
    labels = [{"name": name, "type": "any", "attributes": attributes} for name in dataset.classes]
    (folder / LABELS).write_text(json.dumps(labels, indent=2))

    owner = element("task")
    if "all" not in dataset.splits:
        owner = element("project", subsets="\n".join(dataset.splits))
        ET.SubElement(owner, "tasks").extend(element("task", subset=split) for split in dataset.splits)
    ET.SubElement(owner, "labels").extend(_label(name, attributes) for name in dataset.classes)
    root = element("annotations", version="1.1")
    ET.SubElement(root, "meta").append(owner)
    root.extend(images)
    write_xml(root, folder / ANNOTATIONS)


def _declaration(name: str) -> dict[str, Any]:
    input_type, values = _ATTRIBUTES[name]
    return {
        "name": name,
        "mutable": False,
        "input_type": input_type,
        "default_value": values[0],
        "values": values,
    }


def _label(name: str, attributes: list[dict[str, Any]]) -> ET.Element:
    label = element("label", name=name, type="any")
    declared = ET.SubElement(label, "attributes")
    declared.extend(element("attribute", **own | {"values": "\n".join(own["values"])}) for own in attributes)
    return label


def _image(number: int, split: str, sample: Sample, classes: list[str]) -> ET.Element:
    name = files.name_of(sample.image)
    image = element("image", {"id": number, "name": name, "width": sample.width, "height": sample.height})
    if split != "all":
        image.set("subset", split)
    for row, (label, corners, kind, _) in enumerate(sample.objects()):
        sides = dict(zip(("xtl", "ytl", "xbr", "ybr"), (f"{value:.2f}" for value in corners), strict=True))
        box = element("box", {"label": classes[label], "occluded": 0, **sides, "z_order": 0})
        attributes = {
            "score": sample.score_of(row),
            "note": sample.note_of(row),
            "difficult": kind == Kind.DIFFICULT and "true",
            "is_crowd": kind == Kind.CROWD and "true",
        }
        for key, value in attributes.items():
            if value:
                ET.SubElement(box, "attribute", name=key).text = str(value)
        image.append(box)
    return image
