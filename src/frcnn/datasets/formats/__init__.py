"""One module for each label format, and the one table of them.

Only these modules convert between a file's boxes and `x1 y1 x2 y2`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from frcnn.datasets.dataset import Dataset
from frcnn.datasets.formats import coco, cvat, labelme, tensorflow_csv, voc, yolo
from frcnn.datasets.formats.record import LabelFile, Record, Surroundings


class Writer(NamedTuple):
    image_folder: Callable[[str], str]  # where a split's images go
    write: Callable[[Dataset, Path], None]  # the labels, once the images are in place


@dataclass(frozen=True)
class LabelFormat:
    """A format has either a file for each image, or one file for many."""

    name: str
    suffix: str
    image_reader: Callable[[Surroundings], Callable[[str], Record]] | None = None
    read_set: Callable[[str], LabelFile | None] | None = None  # None for a file of another kind
    lists_every_image: bool = False  # an image that goes unmentioned is then no part of the set
    writer: Writer | None = None


# Of formats that cover the images equally, the earlier is taken: it can say more.
FORMATS = (
    LabelFormat(
        "coco",
        ".json",
        read_set=coco.read,
        lists_every_image=True,
        writer=Writer(coco.image_folder, coco.write),
    ),
    LabelFormat("voc", ".xml", image_reader=lambda _: voc.read, writer=Writer(voc.image_folder, voc.write)),
    LabelFormat("cvat", ".xml", read_set=cvat.read, lists_every_image=True),
    LabelFormat("labelme", ".json", image_reader=lambda _: labelme.read),
    LabelFormat("yolo", ".txt", image_reader=yolo.reader, writer=Writer(yolo.image_folder, yolo.write)),
    LabelFormat("csv", ".csv", read_set=tensorflow_csv.read),
)
WRITERS = {own.name: own.writer for own in FORMATS if own.writer}
