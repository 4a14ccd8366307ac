"""One module for each label format, and the one table of them.

Only these modules convert between a file's boxes and `x1 y1 x2 y2`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from frcnn.datasets.dataset import Dataset
from frcnn.datasets.formats import (
    coco,
    createml,
    csv_table,
    cvat,
    hugging_face,
    label_studio,
    labelme,
    via,
    voc,
    yolo,
)
from frcnn.datasets.formats.record import LabelFile, Record, Surroundings


class Writer(NamedTuple):
    image_folder: Callable[[str], str]  # where a split's images go
    write: Callable[[Dataset, Path], None]  # the labels, once the images are in place
    has_flags: bool = True  # for crowds and difficult objects
    has_notes: bool = True
    image_suffixes: frozenset[str] | None = None  # if its tool shows only some kinds


@dataclass(frozen=True)
class LabelFormat:
    """A format has a file for each image, or one file for many, or both."""

    name: str
    suffixes: tuple[str, ...]
    image_reader: Callable[[Surroundings], Callable[[str], Record]] | None = None
    starts_with: str = ""  # tells an image's file from those of a later format with that suffix
    read_set: Callable[[str], LabelFile | None] | None = None  # None for a file of another kind
    lists_every_image: bool = False  # an image that goes unmentioned is then no part of the set
    writer: Writer | None = None


# Of formats that cover the images equally, the earlier is taken: it can say more.
FORMATS = (
    LabelFormat(
        "coco",
        (".json",),
        read_set=coco.read,
        lists_every_image=True,
        writer=Writer(coco.image_folder, coco.write),
    ),
    LabelFormat(
        "voc",
        (".xml",),
        image_reader=lambda _: voc.read,
        writer=Writer(voc.image_folder, voc.write, has_notes=False),
    ),
    LabelFormat(
        "cvat",
        (".xml",),
        read_set=cvat.read,
        lists_every_image=True,
        writer=Writer(yolo.image_folder, cvat.write),
    ),
    LabelFormat(
        "label-studio",
        (".json",),
        read_set=label_studio.read,
        lists_every_image=True,
        writer=Writer(
            yolo.image_folder,
            label_studio.write,
            has_flags=False,
            image_suffixes=label_studio.SHOWN_SUFFIXES,
        ),
    ),
    LabelFormat(
        "createml",
        (".json",),
        image_reader=lambda _: createml.read_image,
        starts_with="[",
        read_set=createml.read,
    ),
    LabelFormat(
        "labelme",
        (".json",),
        image_reader=lambda _: labelme.read,
        writer=Writer(labelme.image_folder, labelme.write),
    ),
    LabelFormat(
        "yolo",
        (".txt",),
        image_reader=yolo.reader,
        writer=Writer(yolo.image_folder, yolo.write, has_flags=False, has_notes=False),
    ),
    LabelFormat("hugging-face", (".jsonl",), read_set=hugging_face.read, lists_every_image=True),
    LabelFormat("via", (".json",), read_set=via.read),
    LabelFormat("csv", (".csv", ".tsv"), read_set=csv_table.read),
)
WRITERS = {own.name: own.writer for own in FORMATS if own.writer}
