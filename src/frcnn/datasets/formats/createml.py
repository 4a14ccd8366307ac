"""Apple's CreateML JSON: a list of images, with boxes by their centres, in pixels.

Roboflow writes one file for a split, and labelImg one for each image.
"""

from typing import Any

from frcnn.datasets import files
from frcnn.datasets.formats import shapes
from frcnn.datasets.formats.parsing import name_text, numbers_at, read_json, reading
from frcnn.datasets.formats.record import LabelFile, Record


def read(path: str) -> LabelFile | None:
    """None for a JSON file of another kind."""
    content = read_json(path)
    if not isinstance(content, list) or not content or not all(map(_is_entry, content)):
        return None
    with reading(path):
        return LabelFile(path, [], [_record(path, entry) for entry in content])


def read_image(path: str) -> Record:
    """The file's own name says which image it is for: the name inside is stale after a renaming."""
    file = read(path)
    with reading(path):
        if file is None:
            raise ValueError("not a CreateML file: its entries need `image` and `annotations`")
        own = [record for record in file.records if files.stem_of(record.image) == files.stem_of(path)]
        if not own and len(file.records) > 1:
            raise ValueError("it is named like one image, and labels only others")
    return (own or file.records)[0]


def _image_of(entry: dict[str, Any]) -> Any:
    return entry.get("image") or entry.get("imagefilename") or entry.get("imageFilename")


def _objects_of(entry: dict[str, Any]) -> Any:
    return entry.get("annotations", entry.get("annotation"))


def _is_entry(entry: object) -> bool:
    return isinstance(entry, dict) and bool(_image_of(entry)) and isinstance(_objects_of(entry), list)


def _record(path: str, entry: dict[str, Any]) -> Record:
    record = Record(path, str(_image_of(entry)))
    for own in _objects_of(entry):
        box = shapes.from_centre(*numbers_at(own["coordinates"], "x", "y", "width", "height"))
        record.add(name_text(own["label"]), box)
    return record
