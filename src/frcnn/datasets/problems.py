"""What can be wrong with a dataset, and how a long list of that is summed up."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from frcnn.errors import FrcnnError

_MOST_LISTED = 3  # of one kind; more become one line
_EXAMPLES = 2


class Fault(Enum):
    """The kinds of problem, worst first. A value says what many of that kind are, and what was done."""

    FATAL = "files cannot be understood"
    UNLABELLED = "folders or splits have images without labels"
    UNREADABLE_IMAGE = "images cannot be read; left out"
    MISSING_IMAGE = "labels or listed images match no single image; left out"
    LEAK = "images have a copy in train; left out of validation"
    NEAR_LEAK = "images are near-duplicates of one in train, which flatters their score"
    RELABELLED = "images are in two of the joined sets with other labels; the later set's are used"
    RIVAL_LABELS = "label files are for images that are labelled elsewhere; left out"
    REINTERPRETED = "label files are read otherwise than their format says"
    MERGED_LABELS = "images have labels in several files; all are used"
    CLASS_NAMES = "problems with class names"
    PARTLY_READ = "images have more bands or pages than are used"
    WRONG_SIZE = "label files state another size than their image's"
    DROPPED = "boxes or shapes are unusable or there twice; dropped"
    BACKGROUND = "images have no labels; taken as background"
    FIXED_BOX = "boxes are reversed or reach outside their image; fixed"
    SKIPPED_FOLDER = "folders were written by frcnn; skipped"
    MOVED = "paths of another computer were found here"


class Problem(NamedTuple):
    fault: Fault
    file: str
    message: str  # what is wrong, and what was done about it

    @classmethod
    def from_error(cls, file: str, error: FrcnnError) -> Problem:
        """A fatal one."""
        return cls(Fault.FATAL, file, str(error).removeprefix(f"{file}: "))

    @property
    def fatal(self) -> bool:
        """Whether nothing could be done about it."""
        return self.fault is Fault.FATAL

    def __str__(self) -> str:
        return f"{self.file}: {self.message}"


def summarise(problems: Sequence[Problem]) -> list[str]:
    """A few lines, worst kind first."""
    lines = []
    for fault in Fault:
        own = [problem for problem in problems if problem.fault is fault]
        mark = "ERROR " if fault is Fault.FATAL else ""
        if len(own) <= _MOST_LISTED:
            lines += [f"{mark}{problem}" for problem in own]
        else:
            lines.append(f"{mark}{len(own):,} {fault.value}. For example: {_examples(own)}")
    return lines


def _examples(problems: Sequence[Problem]) -> str:
    """The first in full. A message that only repeats it is left out."""
    first, *others = problems[:_EXAMPLES]
    shown = (own.file if own.message == first.message else str(own) for own in others)
    return " | ".join([str(first), *shown])
