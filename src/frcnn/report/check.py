"""What a dataset holds, and what is wrong with it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from frcnn.config import DataOptions, checked, lists_options
from frcnn.datasets.dataset import Dataset, count_boxes, count_by_class
from frcnn.datasets.discovery import inspect_dataset
from frcnn.datasets.problems import summarise
from frcnn.datasets.splitting import report_leaks
from frcnn.utils.console import counted, table


@dataclass(frozen=True)
class Findings:
    dataset: Dataset

    @property
    def usable(self) -> bool:
        """Whether every problem was dealt with."""
        return not any(problem.fatal for problem in self.dataset.problems)

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn check --json` prints."""
        dataset = self.dataset
        return {
            "format": dataset.format,
            "classes": dataset.classes,
            "splits": {
                name: {"images": len(s), "boxes": count_boxes(s)} for name, s in dataset.splits.items()
            },
            "problems": [{"file": problem.file, "message": problem.message} for problem in dataset.problems],
        }

    def counts(self) -> list[list[object]]:
        """A column for each split: its name, its images, its boxes, and each class's boxes."""
        dataset = self.dataset
        splits = self.dataset.splits.values()
        by_class = [count_by_class(samples, len(dataset.classes)) for samples in splits]
        rows: list[list[object]] = [
            ["split", *dataset.splits],
            ["images", *map(len, splits)],
            ["boxes", *map(count_boxes, splits)],
        ]
        return rows + [
            [f"  {name}", *counts] for name, *counts in zip(dataset.classes, *by_class, strict=True)
        ]

    def __str__(self) -> str:
        dataset = self.dataset
        lines = [f"{dataset.source}: {dataset.format} labels, {counted(len(dataset.classes), 'class')}", ""]
        lines += [table(self.counts()), "", counted(len(dataset.problems), "problem")]
        lines += [f"  {line}" for line in summarise(dataset.problems)]
        return "\n".join(lines)


@lists_options(DataOptions)
def check(
    data: str | Path,
    *,
    val: str | Path | None = None,
    out: str | Path | None = None,
    **options: Unpack[DataOptions],
) -> Findings:
    """Says what a dataset holds, and what is wrong with it.

    Args:
        data: A dataset, as for `Detector.train`.
        val: A separate validation set.
        out: A folder for images of labelled samples, the class counts and the box sizes.

    Example:
        print(frcnn.check("my-data"))
    """
    dataset = inspect_dataset(data, val, checked(DataOptions, options)["unlabelled"])
    dataset = replace(dataset, problems=dataset.problems + report_leaks(dataset.splits))
    if out is not None and dataset.labelled():
        from frcnn.report.dataset_images import draw_dataset

        draw_dataset(dataset, Path(out))
    return Findings(dataset)
