"""Pascal VOC and labelImg: one XML file an image. Coordinates count from 1 and include both ends."""

import xml.etree.ElementTree as ET
from pathlib import Path

from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Kind, Labelling, Sample
from frcnn.datasets.formats.parsing import number, read_xml, reading, stated_size
from frcnn.datasets.formats.record import Record

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def read(path: str) -> Record:
    root = read_xml(path)
    with reading(path):
        if root.tag != "annotation":
            raise ValueError(f"not a Pascal VOC file: it starts with <{root.tag}>, not <annotation>")
        size = root.find("size")
        stated = None if size is None else stated_size(size.findtext("width"), size.findtext("height"))
        record = Record(path, files.stem_of(path), stated)
        for place, element in enumerate(root.findall("object"), 1):
            name = element.findtext("name", "")
            box = element.find("bndbox")
            if not name.strip() or box is None:
                raise ValueError(f"object {place} has no {'<bndbox>' if name.strip() else '<name>'}")
            try:
                x1, y1, x2, y2 = [number(box.findtext(tag), tag) for tag in _CORNERS]
            except ValueError as error:
                raise ValueError(f"object {place}: {error}") from None
            difficult = element.findtext("difficult", "").strip().lower() in ("1", "1.0", "true", "yes")
            x1, x2 = _continuous(x1, x2)
            y1, y2 = _continuous(y1, y2)
            record.add(name, (x1, y1, x2, y2), Kind.of(difficult=difficult))
    return record


def _continuous(first: float, last: float) -> tuple[float, float]:
    """The lower end moves down a pixel. Reversed ends stay reversed, to be reported."""
    return (first - 1, last) if first <= last else (first, last - 1)


def image_folder(split: str) -> str:
    return "JPEGImages"


def write(dataset: Dataset, folder: Path) -> None:
    """A crowd becomes a difficult object, the nearest thing that VOC has."""
    for place in ("Annotations", "ImageSets/Main"):
        (folder / place).mkdir(parents=True)
    for split, samples in dataset.splits.items():
        stems = [files.stem_of(sample.image) for sample in samples]
        listed = "default" if split == "all" else split  # CVAT's name, and it needs a list
        (folder / f"ImageSets/Main/{listed}.txt").write_text("".join(f"{s}\n" for s in stems), "utf-8")
        for stem, sample in zip(stems, samples, strict=True):
            if sample.labelling is not Labelling.PENDING:
                _document(sample, dataset.classes).write(folder / "Annotations" / f"{stem}.xml", "utf-8")


def _document(sample: Sample, classes: list[str]) -> ET.ElementTree:
    root = _element("annotation", folder="JPEGImages", filename=files.name_of(sample.image))
    root.append(_element("size", width=sample.width, height=sample.height, depth=3))
    for label, (x1, y1, x2, y2), kind, _ in sample.objects():
        entry = _element(
            "object", name=classes[label], pose="Unspecified", truncated=0, difficult=int(kind != Kind.PLAIN)
        )
        # Both ends are included, so nothing narrower than a pixel can be written.
        corners = (x1 + 1, y1 + 1, max(x2, x1 + 1), max(y2, y1 + 1))
        texts = (f"{value:.4f}".rstrip("0").rstrip(".") for value in corners)
        entry.append(_element("bndbox", **dict(zip(_CORNERS, texts, strict=True))))
        root.append(entry)
    ET.indent(root)
    return ET.ElementTree(root)


def _element(tag: str, **children: object) -> ET.Element:
    element = ET.Element(tag)
    for name, value in children.items():
        ET.SubElement(element, name).text = str(value)
    return element
