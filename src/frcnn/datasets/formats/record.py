"""What a label file says, before it is checked against the images."""

import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from frcnn.datasets.dataset import Kind, Labelling
from frcnn.datasets.problems import Problem

COLUMNS = 6


@dataclass(slots=True)
class Record:
    """The labels of one image."""

    source: str  # the label file
    image: str  # how that file names the image
    size: tuple[float, float] | None = None  # the width and height that it states
    relative: bool = False  # coordinates are fractions of the image
    split: str | None = None  # if the file itself says
    names: list[str] = field(default_factory=list)
    rows: "array[float]" = field(default_factory=lambda: array("d"))  # x1 y1 x2 y2 kind area, flat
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


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """What a reader may need of the dataset, where an image's label file does not say everything."""

    other_files: list[str]  # all but the images
    classes: list[str] | None  # from `data.yaml`
    classes_file: str  # its path
    keypoints: bool  # also from there
    declare_classes: Callable[[list[str]], None]
    report: Callable[[Problem], None]


def bounds(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, float, float, float]:
    return min(xs), min(ys), max(xs), max(ys)
