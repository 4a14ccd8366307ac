"""The TensorFlow tutorials' CSV: a row for each box, `filename,width,height,class,xmin,ymin,xmax,ymax`."""

import csv
import re

from frcnn.datasets.formats.parsing import number, read_lines, reading, stated_size
from frcnn.datasets.formats.record import LabelFile, Record

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SYNONYMS = {"label": "class", "classname": "class", "image": "filename", "file": "filename"}


def read(path: str) -> LabelFile | None:
    """None for a CSV file of another kind."""
    lines = read_lines(path)
    # Spreadsheets may put a title or `sep=;` above the header.
    start = next((place for place, line in enumerate(lines[:20]) if "xmin" in _plain(line)), None)
    if start is None:
        return None
    with reading(path):
        delimiter = max(",;\t|", key=lines[start].count)
        rows = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
        header = [_plain(cell) for cell in next(rows)]
        header = [name if _SYNONYMS.get(name) in header else _SYNONYMS.get(name, name) for name in header]
        for name in ("filename", "class", *_CORNERS):
            if header.count(name) != 1:
                raise ValueError(f"line {start + 1}: the header needs exactly one column {name!r}")
        if delimiter == ";":
            _refuse_thousands_points(lines[start:])
        records: dict[str, Record] = {}
        for row in rows:
            try:
                if any(map(str.strip, row[len(header) :])):
                    raise ValueError(
                        f"{len(row)} cells for {len(header)} columns; quote cells that hold {delimiter!r}"
                    )
                if any(map(str.strip, row)):
                    _add(records, dict(zip(header, row, strict=False)), path)
            except ValueError as error:
                raise ValueError(f"line {start + rows.line_num}: {error}") from None
        ends = [max(record.rows[:4]) for record in records.values() if record.names]
        if ends and max(ends) <= 1:
            raise ValueError("the coordinates look like fractions of the image; this format needs pixels")
    return LabelFile(path, [], list(records.values()))


def _refuse_thousands_points(lines: list[str]) -> None:
    """Where a spreadsheet separates with `;`, it writes one thousand as 1.000."""
    dotted = re.findall(r'(?<![^;"\s])\d+\.\d+(?![^;",\s])', "\n".join(lines))
    if dotted and all(re.fullmatch(r"[1-9]\d?\.\d{3}", text) for text in dotted):
        raise ValueError(f"the point in {dotted[0]} may mark decimals or thousands; write it without")


def _plain(text: str) -> str:
    return re.sub(r"[\s_-]", "", text.lower())


def _add(records: dict[str, Record], cells: dict[str, str], path: str) -> None:
    image = cells.get("filename", "").strip()
    name = cells.get("class", "")
    if not image:
        raise ValueError("the filename is missing")
    if image not in records:
        records[image] = Record(path, image, stated_size(cells.get("width"), cells.get("height")))
    if name.strip():
        records[image].add(name, [number(cells.get(corner), corner) for corner in _CORNERS])
    elif any(cells.get(corner, "").strip() for corner in _CORNERS):  # with neither, the image is background
        raise ValueError("the class is missing")
