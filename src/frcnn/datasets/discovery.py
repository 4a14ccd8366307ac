"""From what the user named to a checked dataset. Nothing is written into it, and nothing is cached."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

from frcnn.config import Unlabelled
from frcnn.datasets import files
from frcnn.datasets.candidates import NoLabels
from frcnn.datasets.dataset import Dataset, Labelling, count_boxes
from frcnn.datasets.fixing import build_samples, collect_classes, read_images
from frcnn.datasets.formats import foreign
from frcnn.datasets.formats.parsing import head
from frcnn.datasets.joining import join, with_validation
from frcnn.datasets.labels import read_labels
from frcnn.datasets.layout import find_layout, voc_set_layout
from frcnn.datasets.membership import assign_splits
from frcnn.datasets.problems import Fault, Problem, summarise
from frcnn.datasets.sources import Source, parse_sources, unpack
from frcnn.errors import FrcnnError, first_line
from frcnn.utils.console import counted, log
from frcnn.utils.gc import gc_paused


def load_dataset(
    data: str | Path,
    val: str | Path | None = None,
    unlabelled: Unlabelled | None = None,
    merge_copies: bool = True,
    says_unlabelled: bool = True,
) -> Dataset:
    """Reads a dataset for use, and sums it up. A problem without a remedy is an error."""
    dataset = inspect_dataset(data, val, unlabelled, merge_copies)
    dataset.require_usable()
    if not says_unlabelled:
        dataset = replace(
            dataset, problems=[own for own in dataset.problems if own.fault is not Fault.UNLABELLED]
        )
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
    dataset = _read_joined(str(data), unlabelled, merge_copies)
    if val is not None:
        dataset = with_validation(dataset, _read_joined(str(val), unlabelled, merge_copies))
    return replace(dataset, problems=list(dict.fromkeys(dataset.problems)))


def _read_joined(data: str, unlabelled: Unlabelled | None, merge_copies: bool) -> Dataset:
    """A later set's labels may be for an earlier one's images, which need have no labels of their own."""
    parts: list[Dataset] = []
    bare: list[NoLabels] = []
    images: dict[str, None] = {}
    for source in parse_sources(data):
        try:
            part = _read(source, unlabelled, list(images))
        except NoLabels as error:
            bare.append(error)
            images |= dict.fromkeys(error.images)
        else:
            parts.append(part)
            images |= dict.fromkeys([*(sample.image for sample in part.samples()), *part.unlabelled])
    if not parts:
        raise NoLabels(str(bare[0]), list(images))
    dataset = join(data, parts, merge_copies)
    labelled = {sample.image for sample in dataset.samples() if sample.labelling is Labelling.LABELLED}
    problems = [
        Problem(Fault.UNLABELLED, *str(error).split(": ", 1))
        for error in bare
        if labelled.isdisjoint(error.images)
    ]
    left = chain(*(part.unlabelled for part in parts), *(error.images for error in bare))
    return replace(
        dataset,
        problems=dataset.problems + problems,
        unlabelled=[image for image in dict.fromkeys(left) if image not in labelled],
    )


def _read(source: Source, unlabelled: Unlabelled | None, borrowed: list[str]) -> Dataset:
    if files.suffix_of(source.path) == ".zip":
        return _read_zip(source, unlabelled, borrowed)
    try:
        with gc_paused():
            return _read_files(source, unlabelled, borrowed)
    except OSError as error:
        raise FrcnnError(f"{error.filename or source.name}: {first_line(error)}") from error


def _read_zip(source: Source, unlabelled: Unlabelled | None, borrowed: list[str]) -> Dataset:
    folder = unpack(source.path)

    def in_archive(text: str) -> str:
        """Messages name the file inside the archive, not its temporary copy."""
        return text.replace(folder, source.path)

    try:
        dataset = _read(Source(source.name, folder), unlabelled, borrowed)
    except FrcnnError as error:
        error.args = (in_archive(str(error)),)
        raise
    problems = [Problem(own.fault, in_archive(own.file), in_archive(own.message)) for own in dataset.problems]
    return replace(dataset, problems=problems)


def _read_files(source: Source, unlabelled: Unlabelled | None, borrowed: list[str]) -> Dataset:
    problems: list[Problem] = []

    def refusal(message: str) -> FrcnnError:
        cause = f" ({problems[-1]})" if problems else ""
        return FrcnnError(f"{source.name}: {message}{cause}")

    if source.image_list:
        layout = voc_set_layout(source.path, source.image_list, problems)
    else:
        layout = find_layout(source.path, problems, borrowed)
    if not layout.images and not (borrowed and layout.others):
        raise refusal(f"no images were found{_where_images_might_be(layout.others)}")
    try:
        labels = read_labels(layout, problems)
    except NoLabels as error:
        if layout.images and not layout.partial:
            raise
        raise FrcnnError(str(error)) from None  # it was named for its labels
    members = assign_splits(layout, labels, unlabelled, problems)
    images = read_images(
        list(dict.fromkeys(image for split in members.values() for image in split)), problems
    )
    records = [record for split in members.values() for record in split.values()]
    classes = collect_classes(labels.classes, records, problems)
    splits = {name: build_samples(own, images, classes, problems) for name, own in members.items()}
    # After a review, an export may say of an earlier set's images only that they are empty.
    is_of_use = any(map(count_boxes, splits.values())) or (borrowed and labels.records)
    if not is_of_use and not any(problem.fatal for problem in problems):
        raise refusal(f"the {labels.format.name} labels hold no usable box")
    splits = {name: samples for name, samples in splits.items() if samples}
    spoken_of = labels.images() | layout.index.contested
    own = [] if layout.partial and borrowed else layout.images + layout.unlisted
    left = [image for image in own if image not in spoken_of]
    return Dataset(source.name, labels.format.name, classes, splits, problems, left, [layout.root])


def _where_images_might_be(others: list[str]) -> str:
    first = next(filter(foreign.may_hold_labels, others), None)
    if first is None:
        return ""
    embedded = "; frcnn does not read LabelMe's embedded imageData" if '"shapes"' in head(first, 4096) else ""
    return f" for {files.name_of(first)}{embedded}; if they lie elsewhere, give IMAGES+LABELS"
