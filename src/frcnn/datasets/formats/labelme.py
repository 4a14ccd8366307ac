"""LabelMe: one JSON file an image, with shapes as points in pixels."""

import math

from frcnn.datasets import files
from frcnn.datasets.dataset import Kind
from frcnn.datasets.formats.parsing import name_text, number, read_json, reading, stated_size
from frcnn.datasets.formats.record import Record, bounds


def read(path: str) -> Record:
    content = read_json(path)
    with reading(path):
        if not isinstance(content, dict) or "shapes" not in content:
            raise ValueError("not a LabelMe file: it has no `shapes`")
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        record = Record(path, files.stem_of(path), size)
        for shape in content["shapes"]:
            form = (shape.get("shape_type") or "polygon").strip().lower()
            points = [
                (number(str(x), "a point's x"), number(str(y), "a point's y")) for x, y in shape["points"]
            ]
            if form == "circle":
                x, y = points[0]
                radius = math.dist(points[0], points[1])
                points = [(x - radius, y - radius), (x + radius, y + radius)]
            elif form not in ("rectangle", "polygon", "mask", "rotation", "oriented_rectangle") or not points:
                record.skipped += (form,)
                continue
            box = bounds([x for x, _ in points], [y for _, y in points])
            difficult = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
            record.add(name_text(shape["label"]), box, Kind.of(difficult=bool(difficult)))
    return record
