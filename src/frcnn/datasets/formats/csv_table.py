"""CSV with a row for each box, under any of the usual column names. Coordinates are taken as written."""

import csv
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from frcnn.datasets import files
from frcnn.datasets.formats import shapes, via
from frcnn.datasets.formats.parsing import four_numbers, number, read_lines, reading, stated_size
from frcnn.datasets.formats.record import CLASS_KEYS, ONLY_CLASS, LabelFile, Record, plain_key
from frcnn.utils.arrays import Box

# Each column's names, as `plain_key` spells them. An earlier name wins.
_IMAGE = (
    "filename imagepath filepath imagename imagefile imgpath imgname image path file img "
    "imageid imgid frame id name"
)
_LEFT = "xmin x0 x1 left xtl minx x"
_TOP = "ymin y0 y1 top ytl miny y"
_RIGHT = "xmax x2 x1 right xbr maxx"
_BOTTOM = "ymax y2 y1 bottom ybr maxy"
_CENTRE_X = "xcenter xcentre centerx centrex cx xc"
_CENTRE_Y = "ycenter ycentre centery centrey cy yc"
_WHOLE_BOX = "bbox box boundingbox boundingboxes"
_SCORES = {"score", "confidence", "conf"}
_BOX_PREFIX = re.compile(r"^(bbox|box|roi)(?=[xywhltrbc])(?!es$)")

# Files without a header, by their cells: an image, a text or a number.
_HEADERLESS = {
    "innnn[tn]": "filename,xmin,ymin,xmax,ymax,class",  # keras-retinanet
    "innnn": "filename,xmin,ymin,xmax,ymax",
    "itnnnn": "filename,class,xmin,ymin,xmax,ymax",
    "inn[tn]nnnn": "filename,width,height,class,xmin,ymin,xmax,ymax",  # TensorFlow
    "[tn]nnnninn": "class,x,y,w,h,filename,imagewidth,imageheight",  # makesense.ai
}
_LINES_ABOVE_THE_HEADER = 20


class _Columns(NamedTuple):
    image: int
    name: int | None
    layout: str  # corners, corner, centre or list
    box: list[int]
    size: list[int]  # the image's width and height, or nothing


class _Table(NamedTuple):
    header: list[str]  # as `plain_key` spells it
    delimiter: str
    start: int  # the first line of boxes, from 0


def read(path: str) -> LabelFile | None:
    """None for a CSV file of another kind."""
    lines = read_lines(path)
    with reading(path):
        table = _find_table(lines)
        if table is None:
            return None
        if {"detected", "suggestion"}.intersection(table.header):  # frcnn's own lists of mistakes
            return None
        if "regionshapeattributes" in table.header:
            return _read_via(path, lines, table)
        if table.delimiter == ";":
            _refuse_thousands_points(lines[table.start :])
        columns = _columns(table)
        records: dict[str, Record] = {}
        for line, row in _rows(lines, table):
            with reading(f"{path}: line {line}"):
                _add(records, row, columns, path)
    # Beside other labels, such a table is likelier to hold predictions, or the places of tiles.
    is_doubtful = columns.name is None or not _SCORES.isdisjoint(table.header)
    file = LabelFile(path, [], list(records.values()), secondary=is_doubtful)
    used = {columns.image, *columns.box, *columns.size}
    others = [name for place, name in enumerate(table.header) if name and place not in used]
    if columns.name is None and others:
        file.remark = (
            f"every box is an `{ONLY_CLASS}`; if {' or '.join(others)} is the class, rename it to class"
        )
    return file


def _find_table(lines: list[str]) -> _Table | None:
    """Spreadsheets may put a title or `sep=;` above the header."""
    for place, line in enumerate(lines[:_LINES_ABOVE_THE_HEADER]):
        delimiter = max(",;\t|", key=line.count)
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        header = list(map(plain_key, cells))
        names = {_BOX_PREFIX.sub("", name) for name in header}
        has_box = names & {"xmin", "regionshapeattributes", *_WHOLE_BOX.split()} or (
            names & {*_LEFT.split(), *_CENTRE_X.split()} and names & {*_BOTTOM.split(), "h", "height"}
        )
        if has_box and len(cells) > 1:
            return _Table(header, delimiter, place + 1)
        kinds = "".join(map(_cell_kind, cells)).rstrip(" ")
        for pattern, implied in _HEADERLESS.items():
            if re.fullmatch(pattern, kinds):
                return _headerless(lines[:place], implied.split(","), delimiter)
    return None


def _headerless(above: list[str], header: list[str], delimiter: str) -> _Table:
    """`above` are the lines before the first box. Only background images and a title may be there."""
    if any(len(list(filter(str.strip, line.split(delimiter)))) > 4 for line in above):
        raise ValueError("its columns are not known; name them filename, class, xmin, ymin, xmax and ymax")
    starts = (place for place, line in enumerate(above) if files.is_image(line.split(delimiter)[0]))
    return _Table(header, delimiter, next(starts, len(above)))


def _cell_kind(cell: str) -> str:
    cell = cell.strip()
    if not cell:
        return " "
    if files.is_image(cell):
        return "i"
    return "n" if re.fullmatch(r"[-+]?[\d.,\s]+([eE][-+]?\d+)?", cell) else "t"


def _columns(table: _Table) -> _Columns:
    header = table.header
    free = dict(enumerate(header))

    def take(choices: str, prefixed: bool = False) -> int | None:
        """The column of the first of these names that is there. No column serves twice."""
        for choice in choices.split():
            spellings = {f"{prefix}{choice}" for prefix in ("bbox", "box", "roi")} if prefixed else set()
            places = [at for at, name in free.items() if name in spellings]
            places = places or [at for at, name in free.items() if name == choice]
            if len(places) > 1:
                raise ValueError(f"line {table.start}: the header needs exactly one column {choice!r}")
            if places:
                del free[places[0]]
                return places[0]
        return None

    def need(choices: str, prefixed: bool = True) -> int:
        place = take(choices, prefixed)
        if place is None:
            raise ValueError(
                f"line {table.start}: the header needs exactly one column {choices.split()[0]!r}"
            )
        return place

    image = need(_IMAGE, prefixed=False)
    name = take(" ".join(CLASS_KEYS))
    names = {_BOX_PREFIX.sub("", own) for own in header}
    far_sides = names & {*_RIGHT.split(), *_BOTTOM.split()}
    if "x0" not in names:  # x1 and y1 are then the near sides
        far_sides -= {"x1", "y1"}
    if far_sides:
        layout, box = "corners", [need(_LEFT), need(_TOP), need(_RIGHT), need(_BOTTOM)]
    elif names & {*_CENTRE_X.split()}:
        layout, box = "centre", [need(_CENTRE_X), need(_CENTRE_Y), need("w width"), need("h height")]
    elif names & {*_LEFT.split()}:
        layout, box = "corner", [need(_LEFT), need(_TOP), need("w width"), need("h height")]
    else:
        layout, box = "list", [need(_WHOLE_BOX)]
    size = [take("imagewidth imgwidth width"), take("imageheight imgheight height")]
    return _Columns(image, name, layout, box, [] if None in size else [at for at in size if at is not None])


def _rows(lines: list[str], table: _Table) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, as long as the header, with its line's number."""
    count = len(table.header)
    texts = (f"{line}\n" for line in lines[table.start :])
    rows = csv.reader(texts, delimiter=table.delimiter, skipinitialspace=True)
    for row in rows:
        line = table.start + rows.line_num
        if any(map(str.strip, row[count:])):
            remedy = f"quote cells that hold {table.delimiter!r}"
            raise ValueError(f"line {line}: {len(row)} cells for {count} columns; {remedy}")
        if any(map(str.strip, row)):
            yield line, row + [""] * (count - len(row))


def _refuse_thousands_points(lines: list[str]) -> None:
    """Where a spreadsheet separates with `;`, it writes one thousand as 1.000."""
    dotted = re.findall(r'(?<![^;"\s])\d+\.\d+(?![^;",\s])', "\n".join(lines))
    if dotted and all(re.fullmatch(r"[1-9]\d?\.\d{3}", text) for text in dotted):
        raise ValueError(f"the point in {dotted[0]} may mark decimals or thousands; write it without")


def _add(records: dict[str, Record], row: list[str], columns: _Columns, path: str) -> None:
    image = row[columns.image].strip()
    if not image:
        raise ValueError("the filename is missing")
    if image not in records:
        size = stated_size(*(row[place] for place in columns.size)) if columns.size else None
        records[image] = Record(path, image, size, layout_in_doubt=columns.layout in ("corner", "list"))
    cells = [row[place].strip() for place in columns.box]
    if all(cell.lower() in ("", "[]", "nan") for cell in cells):  # the image is background
        return
    name = ONLY_CLASS if columns.name is None else row[columns.name]
    if not name.strip():
        raise ValueError("the class is missing")
    records[image].add(name, _box(cells, columns.layout))


def _box(cells: list[str], layout: str) -> Box:
    if layout == "list":
        return shapes.from_corner(*four_numbers(re.split(r"[,;\s]+", cells[0].strip("[]() "))))
    what = ("xmin", "ymin", "xmax", "ymax") if layout == "corners" else ("x", "y", "width", "height")
    first, second, third, fourth = map(number, cells, what, strict=True)
    if layout == "corners":
        return first, second, third, fourth
    return (shapes.from_centre if layout == "centre" else shapes.from_corner)(first, second, third, fourth)


def _read_via(path: str, lines: list[str], table: _Table) -> LabelFile:
    """VIA's CSV export holds each region as JSON."""
    header = [name.lstrip("#") for name in table.header]
    regions = []
    for _, row in _rows(lines, table):
        cells = dict(zip(header, row, strict=False))
        if shape := json.loads(cells["regionshapeattributes"]):
            attributes = json.loads(cells["regionattributes"])
            regions.append((cells["filename"], {"shape_attributes": shape, "region_attributes": attributes}))
    return via.from_regions(path, regions)
