"""From what the user named to a checked dataset. Nothing is written into it, and nothing is cached."""

from dataclasses import replace
from pathlib import Path

from frcnn.config import Unlabelled
from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, count_boxes
from frcnn.datasets.fixing import build_samples, collect_classes, read_images
from frcnn.datasets.joining import join, with_validation
from frcnn.datasets.labels import read_labels
from frcnn.datasets.layout import find_layout, voc_set_layout
from frcnn.datasets.membership import assign_splits
from frcnn.datasets.problems import Problem, summarise
from frcnn.datasets.sources import Source, parse_sources, unpack
from frcnn.errors import FrcnnError, first_line
from frcnn.utils.console import counted, log
from frcnn.utils.gc import gc_paused


def load_dataset(
    data: str | Path,
    val: str | Path | None = None,
    unlabelled: Unlabelled | None = None,
    merge_copies: bool = True,
) -> Dataset:
    """Reads a dataset for use, and sums it up. A problem without a remedy is an error."""
    dataset = inspect_dataset(data, val, unlabelled, merge_copies)
    dataset.require_usable()
    sizes = ", ".join(f"{len(samples):,} {name}" for name, samples in dataset.splits.items())
    log.info(f"{data}: {dataset.format} labels, {counted(len(dataset.classes), 'class')}; images: {sizes}")
    if dataset.problems:
        log.warning(f"{counted(len(dataset.problems), 'problem')} dealt with:")
        for line in summarise(dataset.problems):
            log.warning(f"  {line}")
    return dataset


def inspect_dataset(
    data: str | Path,
    val: str | Path | None = None,
    unlabelled: Unlabelled | None = None,
    merge_copies: bool = True,
) -> Dataset:
    """Reads a dataset and lists its problems, fatal ones included. `val` replaces its validation split."""

    def read_joined(named: str) -> Dataset:
        return join(named, [_read(source, unlabelled) for source in parse_sources(named)], merge_copies)

    dataset = read_joined(str(data))
    if val is not None:
        dataset = with_validation(dataset, read_joined(str(val)))
    return replace(dataset, problems=list(dict.fromkeys(dataset.problems)))


def _read(source: Source, unlabelled: Unlabelled | None) -> Dataset:
    if files.suffix_of(source.path) == ".zip":
        return _read_zip(source, unlabelled)
    try:
        with gc_paused():
            return _read_files(source, unlabelled)
    except OSError as error:
        raise FrcnnError(f"{error.filename or source.name}: {first_line(error)}") from error


def _read_zip(source: Source, unlabelled: Unlabelled | None) -> Dataset:
    folder = unpack(source.path)

    def in_archive(text: str) -> str:
        """Messages name the file inside the archive, not its temporary copy."""
        return text.replace(folder, source.path)

    try:
        dataset = _read(Source(source.name, folder), unlabelled)
    except FrcnnError as error:
        raise FrcnnError(in_archive(str(error))) from None
    problems = [Problem(own.fault, in_archive(own.file), in_archive(own.message)) for own in dataset.problems]
    return replace(dataset, problems=problems)


def _read_files(source: Source, unlabelled: Unlabelled | None) -> Dataset:
    problems: list[Problem] = []

    def refusal(message: str) -> FrcnnError:
        cause = f" ({problems[-1]})" if problems else ""
        return FrcnnError(f"{source.name}: {message}{cause}")

    if source.image_list:
        layout = voc_set_layout(source.path, source.image_list, problems)
    else:
        layout = find_layout(source.path, problems)
    if not layout.images:
        raise refusal("no images were found")
    labels = read_labels(layout, problems)
    members = assign_splits(layout, labels, unlabelled, problems)
    images = read_images(
        list(dict.fromkeys(image for split in members.values() for image in split)), problems
    )
    records = [record for split in members.values() for record in split.values()]
    classes = collect_classes(labels.classes, records, problems)
    splits = {name: build_samples(own, images, classes, problems) for name, own in members.items()}
    if not any(map(count_boxes, splits.values())) and not any(problem.fatal for problem in problems):
        raise refusal(f"the {labels.format.name} labels hold no usable box")
    splits = {name: samples for name, samples in splits.items() if samples}
    return Dataset(source.name, labels.format.name, classes, splits, problems)
