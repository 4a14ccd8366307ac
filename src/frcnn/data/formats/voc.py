"""Pascal VOC and labelImg: one XML file an image. Coordinates count from 1 and include both ends."""

from frcnn.data import files
from frcnn.data.dataset import Kind
from frcnn.data.formats.parsing import number, read_xml, reading, stated_size
from frcnn.data.formats.record import Record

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
            name, box = element.findtext("name", ""), element.find("bndbox")
            if not name.strip() or box is None:
                raise ValueError(f"object {place} has no {'<bndbox>' if name.strip() else '<name>'}")
            try:
                x1, y1, x2, y2 = [number(box.findtext(tag), tag) for tag in _CORNERS]
            except ValueError as error:
                raise ValueError(f"object {place}: {error}") from None
            difficult = element.findtext("difficult", "").strip().lower() in ("1", "1.0", "true", "yes")
            (x1, x2), (y1, y2) = _continuous(x1, x2), _continuous(y1, y2)
            record.add(name, (x1, y1, x2, y2), Kind.DIFFICULT if difficult else Kind.PLAIN)
    return record


def _continuous(first: float, last: float) -> tuple[float, float]:
    """The lower end moves down a pixel. Reversed ends stay reversed, to be reported."""
    return (first - 1, last) if first <= last else (first, last - 1)
