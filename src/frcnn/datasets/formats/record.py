"""What a label file says, before it is checked against the images."""

import math
import re
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from frcnn.datasets.dataset import Kind, Labelling
from frcnn.datasets.problems import Problem

COLUMNS = 6
ONLY_CLASS = "object"  # of labels that name none
# What users call the column or the attribute that holds the class, as `plain_key` spells it. Likeliest first.
CLASS_KEYS = (
    "class classname labelname categoryname label category classes labels objectname object species tag type "
    "name kind classid labelid categoryid cls"
).split()


@dataclass(slots=True)
class Record:
    """The labels of one image."""

    source: str  # the label file
    image: str  # how that file names the image
    size: tuple[float, float] | None = None  # the width and height that it states
    relative: bool = False  # coordinates are fractions of the image
    layout_in_doubt: bool = False  # read as `x y width height`, which converters often get wrong
    upright: bool = False  # the boxes are on the upright image, whatever size is stated
    split: str | None = None  # if the file itself says
    names: list[str] = field(default_factory=list)
    rows: array[float] = field(default_factory=lambda: array("d"))  # x1 y1 x2 y2 kind area, flat
    skipped: tuple[str, ...] = ()  # shapes that have no box
    labelling: Labelling = Labelling.LABELLED

    def add(self, name: str, box: Sequence[float], kind: Kind = Kind.PLAIN, area: float = math.nan) -> None:
        self.names.append(name)
        self.rows.extend((*box, kind, area))


@dataclass
class LabelFile:
    """A file that labels many images."""

    path: str
    classes: list[str]
    records: list[Record]
    secondary: bool = False  # used only if no other file of its format is there
    dropped: list[str] = field(default_factory=list)  # why, for each entry that was of no use
    remark: str = ""  # a doubt about the whole file, for the user

    @property
    def has_boxes(self) -> bool:
        return any(record.names for record in self.records)


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """What a reader may need of the dataset, where an image's label file does not say everything."""

    label_files: list[str]  # of the reader's format
    other_files: list[str]  # all but the images
    classes: list[str] | None  # from `data.yaml`
    classes_file: str  # its path
    keypoints: bool  # also from there
    declare_classes: Callable[[list[str]], None]
    report: Callable[[Problem], None]


def plain_key(text: str) -> str:
    """`xmin` for `X_Min`."""
    return re.sub(r"[\s_.-]", "", text.lower())
