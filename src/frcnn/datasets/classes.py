"""Narrows and merges a dataset's classes."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from frcnn.datasets.dataset import Dataset, Sample
from frcnn.datasets.fixing import class_name
from frcnn.errors import FrcnnError, did_you_mean
from frcnn.utils.arrays import Ints

ClassMap = dict[str, str | None]  # from a class of the data to what it becomes; None leaves it out

_THE_REST = "*"


def require_known(names: Iterable[str], classes: list[str], option: str) -> None:
    for name in names:
        if name not in classes:
            hint = did_you_mean(name, classes) or f"; there are {', '.join(classes[:20])}"
            raise FrcnnError(f"{option}: there is no class {name!r}{hint}")


def named_classes(wanted: Iterable[str], classes: list[str]) -> list[str]:
    names = list(dict.fromkeys(map(class_name, wanted)))
    require_known(names, classes, "classes")
    return names


def class_map(wanted: list[str], classes: list[str]) -> ClassMap:
    """Each entry is a class to keep, `new=a+b` to merge some, or `new=*` to merge all the others."""
    mapping: ClassMap = {}
    rest = None
    for entry in map(class_name, wanted):
        new, merges, olds = entry.partition("=")
        if entry in classes or not merges:
            new, sources = entry, [entry]
        else:
            sources = [class_name(own) for own in ([olds] if olds in classes else olds.split("+"))]
        if not (new := new.strip()):
            raise FrcnnError(f"classes: {entry!r} needs a name before the =")
        if sources == [_THE_REST]:
            rest = new
            continue
        require_known(sources, classes, "classes")
        for source in sources:
            if mapping.setdefault(source, new) != new:
                raise FrcnnError(f"classes: {source!r} cannot become both {mapping[source]!r} and {new!r}")
    return mapping | {name: rest for name in classes if name not in mapping}


def with_class_map(dataset: Dataset, mapping: Mapping[str, str | None]) -> Dataset:
    """A class that `mapping` lacks stays as it is. An image that loses all its boxes is background."""
    if not mapping:
        return dataset
    becomes = [mapping.get(name, name) for name in dataset.classes]
    classes = [name for name in dict.fromkeys([*mapping.values(), *becomes]) if name and name in becomes]
    numbers = np.array([classes.index(name) if name else -1 for name in becomes], np.int64)
    splits = {name: [renumbered(own, numbers) for own in samples] for name, samples in dataset.splits.items()}
    return replace(dataset, classes=classes, splits=splits)


def renumbered(sample: Sample, numbers: Ints) -> Sample:
    """With each label's new number from `numbers` [K], and without the boxes for which that is -1."""
    labels = numbers[sample.labels]
    kept = labels >= 0
    return replace(
        sample,
        boxes=sample.boxes[kept],
        labels=labels[kept],
        kinds=sample.kinds[kept],
        areas=sample.areas[kept],
    )
