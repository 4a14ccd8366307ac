"""Pascal VOC and labelImg: one XML file an image. Coordinates count from 1 and include both ends."""

import math
import re
import xml.etree.ElementTree as ET
from pathlib import Path
from string import digits

from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind, Labelling, Sample
from frcnn.datasets.formats import shapes
from frcnn.datasets.formats.parsing import (
    element,
    number,
    read_xml,
    reading,
    stated_size,
    write_lines,
    write_xml,
)
from frcnn.datasets.formats.record import Record
from frcnn.utils.arrays import Box

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(path: str) -> Record:
    root = read_xml(path)
    with reading(path):
        if root.tag != "annotation":
            raise ValueError(f"not a Pascal VOC file: it starts with <{root.tag}>, not <annotation>")
        size = root.find("size")
        stated = None if size is None else stated_size(size.findtext("width"), size.findtext("height"))
        record = Record(path, files.stem_of(path), stated)
        for place, entry in enumerate(root.findall("object"), 1):
            try:
                _add(record, entry)
            except ValueError as error:
                raise ValueError(f"object {place}: {error}") from None
    return record


def _add(record: Record, entry: ET.Element) -> None:
    name = entry.findtext("name", "")
    if not name.strip():
        raise ValueError("it has no <name>")
    if entry.findtext("deleted") == "1":  # the LabelMe web tool keeps those
        return
    difficult = entry.findtext("difficult", "").strip().lower() in ("1", "1.0", "true", "yes")
    record.add(name, shapes.turned(_box(entry), _rotation(entry)), Kind.of(difficult=difficult))


def _box(entry: ET.Element) -> Box:
    if (box := entry.find("bndbox")) is not None:
        x1, y1, x2, y2 = [number(box.findtext(tag), tag) for tag in _CORNERS]
        if 0 < max(x1, y1) < 1 and max(x2, y2) <= 1:  # fractions, which do not count from 1
            return x1, y1, x2, y2
        x1, x2 = _continuous(x1, x2)
        y1, y2 = _continuous(y1, y2)
        return x1, y1, x2, y2
    if (box := entry.find("robndbox")) is not None:  # roLabelImg
        x, y, width, height, turn = [
            number(box.findtext(tag), tag) for tag in ("cx", "cy", "w", "h", "angle")
        ]
        return shapes.turned(shapes.from_centre(x, y, width, height), math.degrees(turn))
    if (polygon := entry.find("polygon")) is not None:
        xs, ys = (
            [number(own.text, own.tag) for own in polygon.iter() if own.tag.rstrip(digits) == axis]
            for axis in "xy"
        )
        if xs and ys:
            return shapes.bounds(xs, ys)
    raise ValueError("it has no <bndbox>")


def _rotation(entry: ET.Element) -> float:
    """CVAT writes a box as it was before turning, and the degrees as an attribute."""
    attributes = entry.find("attributes")
    if attributes is None:
        return 0
    for attribute in attributes:
        if attribute.findtext("name") == "rotation":
            return number(attribute.findtext("value"), "rotation")
    in_text = re.search(r"\brotation=([^,]+)", attributes.text or "")  # its LabelMe export
    return number(in_text[1], "rotation") if in_text else 0


def _continuous(first: float, last: float) -> tuple[float, float]:
    """The lower end moves down a pixel. Reversed ends stay reversed, to be reported."""
    return (first - 1, last) if first <= last else (first, last - 1)


def image_folder(split: str) -> str:
    return "JPEGImages"


def write(dataset: Dataset, folder: Path) -> None:
    """A crowd becomes a difficult object, the nearest thing that VOC has."""
    for place in ("Annotations", "ImageSets/Main"):
        (folder / place).mkdir(parents=True)
    write_lines(
        (f"{name}:::" for name in dataset.classes), folder / "labelmap.txt"
    )  # or CVAT expects VOC's own
    for split, samples in dataset.splits.items():
        stems = [files.stem_of(sample.image) for sample in samples]
        listed = "default" if split == "all" else split  # CVAT's name, and it needs a list
        write_lines(stems, folder / f"ImageSets/Main/{listed}.txt")
        for stem, sample in zip(stems, samples, strict=True):
            if sample.labelling is not Labelling.PENDING:
                write_xml(_document(sample, dataset.classes), folder / "Annotations" / f"{stem}.xml")


def _document(sample: Sample, classes: list[str]) -> ET.Element:
    root = element("annotation", folder="JPEGImages", filename=files.name_of(sample.image))
    root.append(element("size", width=sample.width, height=sample.height, depth=3))
    for label, (x1, y1, x2, y2), kind, _ in sample.objects():
        entry = element(
            "object", name=classes[label], pose="Unspecified", truncated=0, difficult=int(kind != Kind.PLAIN)
        )
        # Both ends are included, so nothing narrower than a pixel can be written.
        corners = (x1 + 1, y1 + 1, max(x2, x1 + 1), max(y2, y1 + 1))
        texts = (f"{value:.4f}".rstrip("0").rstrip(".") for value in corners)
        entry.append(element("bndbox", **dict(zip(_CORNERS, texts, strict=True))))
        root.append(entry)
    return root
