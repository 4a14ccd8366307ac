"""From what the user named to a checked dataset. Nothing is written into it, and nothing is cached."""

from dataclasses import replace
from pathlib import Path

from frcnn.datasets import files
from frcnn.datasets.dataset import SPLITS, Dataset, Problem, Sample, count_boxes
from frcnn.datasets.fixing import build_samples, collect_classes, read_headers, report_similar_names
from frcnn.datasets.labels import read_labels
from frcnn.datasets.layout import find_layout, voc_set_layout
from frcnn.datasets.membership import assign_splits
from frcnn.datasets.sources import Source, parse_sources, unpack
from frcnn.datasets.splitting import report_leaks
from frcnn.errors import FrcnnError, first_line
from frcnn.utils.console import counted, log
from frcnn.utils.gc import gc_paused

_PROBLEMS_SHOWN = 5


def load_dataset(data: str | Path, val: str | Path | None = None) -> Dataset:
    """Reads a dataset for use, and sums it up. A problem without a remedy is an error."""
    dataset = inspect_dataset(data, val)
    dataset.require_usable()
    sizes = ", ".join(f"{len(samples):,} {name}" for name, samples in dataset.splits.items())
    log.info(f"{data}: {dataset.format} labels, {counted(len(dataset.classes), 'class')}; images: {sizes}")
    if dataset.problems:
        more = "; `frcnn check` lists them all" if len(dataset.problems) > _PROBLEMS_SHOWN else ""
        log.warning(f"{counted(len(dataset.problems), 'problem')} dealt with{more}:")
        for problem in dataset.problems[:_PROBLEMS_SHOWN]:
            log.warning(f"  {problem}")
    return dataset


def inspect_dataset(data: str | Path, val: str | Path | None = None) -> Dataset:
    """Reads a dataset and lists its problems, fatal ones included. `val` replaces its validation split."""
    dataset = _read_joined(str(data))
    if val is not None:
        dataset = _with_validation(dataset, _read_joined(str(val)))
    return replace(dataset, problems=list(dict.fromkeys(dataset.problems + report_leaks(dataset.splits))))


def _read_joined(data: str) -> Dataset:
    return _join(data, [_read(source) for source in parse_sources(data)])


def _read(source: Source) -> Dataset:
    if files.suffix_of(source.path) == ".zip":
        folder = unpack(source.path)
        # Messages name the file inside the archive, not its temporary copy.
        try:
            dataset = _read(Source(source.name, folder))
        except FrcnnError as error:
            raise FrcnnError(str(error).replace(folder, source.path)) from None
        moved = [
            (p.file.replace(folder, source.path), p.message.replace(folder, source.path), p.fatal)
            for p in dataset.problems
        ]
        return replace(dataset, problems=list(map(Problem._make, moved)))
    try:
        with gc_paused():
            return _read_files(source)
    except OSError as error:
        raise FrcnnError(f"{error.filename or source.name}: {first_line(error)}") from error


def _read_files(source: Source) -> Dataset:
    problems: list[Problem] = []
    if source.image_list:
        layout = voc_set_layout(source.path, source.image_list, problems)
    else:
        layout = find_layout(source.path, problems)
    if not layout.images:
        raise FrcnnError(f"{source.name}: no images were found" + (f" ({problems[-1]})" if problems else ""))
    labels = read_labels(layout, problems)
    members = assign_splits(layout, labels, problems)
    headers = read_headers(list(dict.fromkeys(i for split in members.values() for i in split)), problems)
    classes = collect_classes(
        labels.classes, [r for split in members.values() for r in split.values()], problems
    )
    splits = {name: build_samples(records, headers, classes, problems) for name, records in members.items()}
    if not any(map(count_boxes, splits.values())) and not any(problem.fatal for problem in problems):
        cause = f" ({problems[-1]})" if problems else ""
        raise FrcnnError(f"{source.name}: the {labels.format.name} labels hold no usable box{cause}")
    return Dataset(source.name, labels.format.name, classes, {k: v for k, v in splits.items() if v}, problems)


def _join(source: str, parts: list[Dataset]) -> Dataset:
    """Classes are matched by name. Beside a set with splits, one without is training data."""
    if len(parts) == 1:
        return parts[0]
    classes = list(dict.fromkeys(name for part in parts for name in part.classes))
    problems = [problem for part in parts for problem in part.problems]
    report_similar_names({name: part.source for part in parts for name in part.classes}, problems)
    has_splits = any("all" not in part.splits for part in parts)
    splits: dict[str, dict[str, Sample]] = {name: {} for name in SPLITS}
    for part in parts:
        for name, samples in part.with_classes(classes).splits.items():
            joined = splits["train" if has_splits and name == "all" else name]
            for sample in samples:
                if joined.setdefault(sample.image, sample) is not sample:
                    problems.append(
                        Problem(sample.image, "is in two of the sets; the first one's labels are used")
                    )
    formats = "+".join(dict.fromkeys(name for part in parts for name in part.format.split("+")))
    return Dataset(source, formats, classes, {k: list(v.values()) for k, v in splits.items() if v}, problems)


def _with_validation(dataset: Dataset, other: Dataset) -> Dataset:
    other.require_usable()
    own = {"train": next(iter(dataset.splits.values()))} if len(dataset.splits) == 1 else dict(dataset.splits)
    if own.pop("val", None):
        log.info(f"The val split of {dataset.source} is not used")
    parts = [replace(dataset, splits=own), replace(other, splits={"val": other.split_to_score()[1]})]
    return _join(dataset.source, parts)
