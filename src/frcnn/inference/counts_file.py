"""A table with a row for every image or frame, and a count for each class."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from frcnn.detections import NO_ID, Detections
from frcnn.utils.outputs import csv_writer, require_new

_FIRST_COLUMNS = ("image", "frame", "time", "objects")


def save_counts(predictions: Iterable[Detections], *, out: str | Path) -> Path:
    """Writes a CSV file with a row for every image or frame, and a count for each class.

    Args:
        predictions: From `Detector.predict` or `Detector.stream`.
        out: The new file, which is returned.

    Example:
        frcnn.save_counts(detector.stream("photos"), out="counts.csv")
    """
    path = Path(out).expanduser()
    for _ in counting(predictions, path):
        pass
    return path


def counting(
    predictions: Iterable[Detections], path: Path, classes: list[str] | None = None
) -> Iterator[Detections]:
    """Passes the predictions on, and writes each one's row. `classes` narrows the columns."""
    require_new(path)
    rest = iter(predictions)
    first = next(rest, None)
    if first is None:
        return
    names = classes or first.classes
    labels = [first.classes.index(name) for name in names]
    titles = [f"{name} count" if name in (*_FIRST_COLUMNS, "ids") else name for name in names]
    path.parent.mkdir(parents=True, exist_ok=True)
    with csv_writer(path) as write:
        write([*_FIRST_COLUMNS, *titles, *([] if first.ids is None else ["ids"])])
        for found in chain([first], rest):
            counts = np.bincount(found.labels, minlength=len(found.classes))[labels].tolist()
            row = [found.image, found.frame, found.time, len(found), *counts]
            if found.ids is not None:
                row.append(" ".join(map(str, sorted(found.ids[found.ids != NO_ID].tolist()))))
            write(row)
            yield found
