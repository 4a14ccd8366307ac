"""From what the user named to a checked dataset. Nothing is written into it, and nothing is cached."""

import os
from dataclasses import replace
from pathlib import Path

from frcnn.console import counted, log
from frcnn.data.cleaning import build_samples, collect_classes, read_headers
from frcnn.data.dataset import Dataset, Problem, count_boxes
from frcnn.data.labels import read_labels
from frcnn.data.layout import Layout, find_layout
from frcnn.data.membership import assign_splits
from frcnn.data.splitting import report_leaks
from frcnn.errors import FrcnnError, first_line

_PROBLEMS_SHOWN = 5


def load_dataset(data: str | Path) -> Dataset:
    """Reads a dataset to train or score on, and sums it up. A problem without a remedy is an error."""
    dataset = inspect_dataset(data)
    if fatal := [problem for problem in dataset.problems if problem.fatal]:
        more = f" ({counted(len(fatal) - 1, 'more file')} cannot be read)" if fatal[1:] else ""
        raise FrcnnError(f"{fatal[0]}{more}")
    sizes = ", ".join(f"{len(samples):,} {name}" for name, samples in dataset.splits.items())
    log.info(f"{data}: {dataset.format} labels, {counted(len(dataset.classes), 'class')}; images: {sizes}")
    if dataset.problems:
        log.warning(f"{counted(len(dataset.problems), 'problem')} dealt with:")
        for problem in dataset.problems[:_PROBLEMS_SHOWN]:
            log.warning(f"  {problem}")
    return dataset


def inspect_dataset(data: str | Path) -> Dataset:
    """Reads a dataset and lists its problems, those without a remedy included."""
    path = os.path.abspath(os.path.expanduser(data))  # not resolved: labels lie beside a link
    if not os.path.exists(path):
        raise FrcnnError(f"{data}: no such file or folder")
    problems: list[Problem] = []
    try:
        dataset = _read(str(data), find_layout(path, problems), problems)
    except OSError as error:
        raise FrcnnError(f"{error.filename or data}: {first_line(error)}") from error
    return replace(dataset, problems=list(dict.fromkeys(dataset.problems + report_leaks(dataset.splits))))


def _read(source: str, layout: Layout, problems: list[Problem]) -> Dataset:
    if not layout.images:
        raise FrcnnError(f"{source}: no images were found")
    labels = read_labels(layout, problems)
    members = assign_splits(layout, labels, problems)
    headers = read_headers(list(dict.fromkeys(i for split in members.values() for i in split)), problems)
    classes = collect_classes(
        labels.classes, [r for split in members.values() for r in split.values()], problems
    )
    splits = {name: build_samples(records, headers, classes, problems) for name, records in members.items()}
    if not any(map(count_boxes, splits.values())) and not any(problem.fatal for problem in problems):
        cause = f" ({problems[-1]})" if problems else ""
        raise FrcnnError(f"{source}: the {labels.format} labels hold no usable box{cause}")
    return Dataset(source, labels.format, classes, {k: v for k, v in splits.items() if v}, problems)
