"""The one type that every label format leads to."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import cast

import numpy as np
from numpy.typing import NDArray

from frcnn.datasets.problems import Problem
from frcnn.errors import FrcnnError
from frcnn.images.appearance import Appearance
from frcnn.utils.arrays import Floats, Ints
from frcnn.utils.console import counted

SPLITS = ("train", "val", "test", "all")


class Kind(IntEnum):
    """Difficult objects and crowds are neither rewarded nor punished, in training or in scoring."""

    PLAIN = 0
    DIFFICULT = 1
    CROWD = 2

    @classmethod
    def of(cls, *, crowd: bool = False, difficult: bool = False) -> Kind:
        if crowd:
            return cls.CROWD
        return cls.DIFFICULT if difficult else cls.PLAIN


class Labelling(Enum):
    LABELLED = auto()  # perhaps as empty
    BACKGROUND = auto()  # it has no label file, among images that have
    PENDING = auto()  # its whole split has no labels


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image and its labels."""

    image: str  # the file
    width: int  # upright
    height: int
    boxes: Floats  # [N, 4]
    labels: Ints  # [N]: positions in the dataset's classes
    kinds: NDArray[np.uint8]  # [N] of Kind
    areas: Floats  # [N]: what scoring sorts by size; COCO gives the mask's, other formats the box's
    cut_from: str | None = field(default=None, kw_only=True)  # for a crop, the user's file
    labelling: Labelling = field(default=Labelling.LABELLED, kw_only=True)
    # For a labelling tool. A score is NaN for a box that no model gave.
    scores: Floats | None = field(default=None, kw_only=True)  # [N]
    notes: list[str] | None = field(default=None, kw_only=True)  # [N]
    appearance: Appearance = field(default=cast(Appearance, None), kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if self.appearance is None or self.appearance.path != self.image:
            object.__setattr__(self, "appearance", Appearance(self.image))

    def objects(self) -> Iterator[tuple[int, list[float], int, float]]:
        """Each box's label, corners, kind and area, as plain numbers."""
        return zip(
            self.labels.tolist(), self.boxes.tolist(), self.kinds.tolist(), self.areas.tolist(), strict=True
        )

    def score_of(self, row: int) -> float | None:
        return (
            None if self.scores is None or np.isnan(self.scores[row]) else round(float(self.scores[row]), 4)
        )

    def note_of(self, row: int) -> str:
        return self.notes[row] if self.notes else ""

    @property
    def has_objects(self) -> bool:
        """Whether any box counts in training and scoring."""
        return bool((self.kinds == Kind.PLAIN).any())


@dataclass(frozen=True)
class Dataset:
    source: str  # as the user named it
    format: str
    classes: list[str]
    splits: dict[str, list[Sample]]  # keys from SPLITS, in that order; none is empty
    problems: list[Problem] = field(default_factory=list)
    unlabelled: list[str] = field(default_factory=list)  # images that no label file speaks of
    roots: list[str] = field(default_factory=list)  # the folder of each set that it joins

    def require_usable(self) -> None:
        fatal = [problem for problem in self.problems if problem.fatal]
        if len(fatal) > 1:
            more = counted(len(fatal) - 1, "more file")
            raise FrcnnError(f"{fatal[0]} (and {more}; `frcnn check` lists them)")
        if fatal:
            raise FrcnnError(str(fatal[0]))

    def samples(self) -> list[Sample]:
        return [sample for split in self.splits.values() for sample in split]

    def labelled(self) -> dict[str, list[Sample]]:
        """The splits that hold objects."""
        return {name: split for name, split in self.splits.items() if any(s.has_objects for s in split)}

    def split_to_score(self, name: str | None = None) -> tuple[str, list[Sample]]:
        """The split named, or else the first of val, test, all and train that holds objects."""
        labelled = self.labelled()
        available = labelled or self.splits
        name = name or next(own for own in ("val", "test", "all", "train", *self.splits) if own in available)
        if name not in self.splits:
            raise FrcnnError(f"{self.source}: there is no {name} split, only {', '.join(self.splits)}")
        if name not in labelled:
            raise FrcnnError(f"{self.source}: the {name} split has no labels, so it cannot be scored")
        return name, labelled[name]

    def with_classes(self, classes: list[str]) -> Dataset:
        """The same labels, numbered by name in `classes`, which must hold all of this set's."""
        return self._renumbered(classes, [classes.index(name) for name in self.classes])

    def as_one_class(self, name: str) -> Dataset:
        return self._renumbered([name], [0] * len(self.classes))

    def _renumbered(self, classes: list[str], numbers: list[int]) -> Dataset:
        if classes == self.classes:
            return self
        renumber = np.array(numbers, np.int64)
        splits = {
            name: [replace(sample, labels=renumber[sample.labels]) for sample in samples]
            for name, samples in self.splits.items()
        }
        return replace(self, classes=classes, splits=splits)


def count_boxes(samples: list[Sample]) -> int:
    return sum(len(sample.labels) for sample in samples)


def count_by_class(samples: list[Sample], class_count: int) -> list[int]:
    return np.bincount(np.concatenate([sample.labels for sample in samples]), minlength=class_count).tolist()
