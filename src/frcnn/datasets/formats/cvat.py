"""CVAT XML 1.1: one file for a task's images, or for the frames of its video. Coordinates are pixels."""

import math
from xml.etree.ElementTree import Element

from frcnn.datasets import files
from frcnn.datasets.dataset import Kind
from frcnn.datasets.formats.parsing import name_text, number, read_xml, reading, stated_size
from frcnn.datasets.formats.record import LabelFile, Record, bounds


def read(path: str) -> LabelFile | None:
    """None for an XML file of another kind."""
    root = read_xml(path)
    if root.tag != "annotations":
        return None
    with reading(path):
        records = []
        for image in root.findall("image"):
            size = stated_size(image.get("width"), image.get("height"))
            records.append(
                Record(path, image.attrib["name"], size, split=files.named_split(image.get("subset", "")))
            )
            for shape in image:
                _add(records[-1], shape.attrib["label"], shape)
        frames: dict[int, Record] = {}
        for track in root.findall("track"):
            for shape in track:
                frame = int(shape.attrib["frame"])
                record = frames.setdefault(frame, Record(path, f"frame_{frame:06}"))
                if shape.get("outside") != "1":
                    _add(record, track.attrib["label"], shape)
        classes = [name.text for name in root.findall("meta//labels/label/name") if name.text]
    return LabelFile(path, classes, records + [frames[frame] for frame in sorted(frames)])


def _add(record: Record, name: str, shape: Element) -> None:
    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), f"{key} of a {shape.tag} in {record.image}") for key in keys]

    turn = math.radians(number(shape.get("rotation", "0"), "rotation"))
    cos, sin = abs(math.cos(turn)), abs(math.sin(turn))
    if shape.tag == "box":
        x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
        # What the upright box around a turned one gains on each side.
        grow_x = ((x2 - x1) * (cos - 1) + (y2 - y1) * sin) / 2
        grow_y = ((y2 - y1) * (cos - 1) + (x2 - x1) * sin) / 2
        box = (x1 - grow_x, y1 - grow_y, x2 + grow_x, y2 + grow_y)
    elif shape.tag == "ellipse":
        x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
        reach_x = math.hypot(radius_x * cos, radius_y * sin)
        reach_y = math.hypot(radius_x * sin, radius_y * cos)
        box = (x - reach_x, y - reach_y, x + reach_x, y + reach_y)
    elif shape.tag == "mask":
        x, y, width, height = values("left", "top", "width", "height")
        box = (x, y, x + width, y + height)
    elif shape.tag == "polygon":
        points = [float(value) for value in shape.attrib["points"].replace(";", ",").split(",")]
        box = bounds(points[::2], points[1::2])
    else:
        record.skipped += (shape.tag,)
        return
    flags = {part.get("name") for part in shape if (part.text or "").strip().lower() in ("true", "1")}
    record.add(
        name_text(name),
        box,
        Kind.of(crowd=bool(flags & {"is_crowd", "iscrowd"}), difficult="difficult" in flags),
    )
