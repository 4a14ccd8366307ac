"""Joins the labels of an image that lie in several files, such as one for each class or each labeller."""

from dataclasses import replace

import numpy as np

from frcnn.datasets.formats.record import COLUMNS, Record
from frcnn.datasets.problems import Fault, Problem
from frcnn.utils.boxes import touching

_SAME_BOX_IOU = 0.95
_SAME_OBJECT_IOU = 0.5


def merged_by_image(records: list[tuple[str, Record]], problems: list[Problem]) -> list[tuple[str, Record]]:
    """One record for each image in each split. Of two that contradict each other, the earlier stays."""
    merged: dict[tuple[str, str | None], Record] = {}
    for image, record in records:
        first = merged.setdefault((image, record.split), record)
        if first is record or not record.names:
            continue
        both = _union(first, record) if first.names else record
        if both is None:
            message = f"{image} is labelled otherwise in {first.source}; left out"
            problems.append(Problem(Fault.RIVAL_LABELS, record.source, message))
            continue
        merged[image, record.split] = both
        if first.names and len(both.names) > len(first.names):
            message = f"{image} has more labels in {first.source}; both are used"
            problems.append(Problem(Fault.MERGED_LABELS, record.source, message))
    return [(image, record) for (image, _), record in merged.items()]


def _union(first: Record, second: Record) -> Record | None:
    """None if they are two versions: one object has another box, or one box another class."""
    if first.relative != second.relative or first.size != second.size:
        return None
    ours, theirs = (np.reshape(own.rows, (-1, COLUMNS)) for own in (first, second))
    pairs = touching(ours[:, :4], theirs[:, :4])
    alike = np.array(first.names)[pairs.first] == np.array(second.names)[pairs.second]
    repeated = np.isin(np.arange(len(theirs)), pairs.second[alike & (pairs.iou >= _SAME_BOX_IOU)])
    if (~repeated[pairs.second] & (pairs.iou >= np.where(alike, _SAME_OBJECT_IOU, _SAME_BOX_IOU))).any():
        return None
    both = replace(first, names=list(first.names), rows=first.rows[:], skipped=first.skipped + second.skipped)
    for row in np.flatnonzero(~repeated):
        both.names.append(second.names[row])
        both.rows.extend(theirs[row])
    return both
