"""A dataset at a glance: labelled samples, class counts and box sizes."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import LogFormatter, MaxNLocator
from PIL import Image

from frcnn.datasets.dataset import Dataset, Kind, Sample, count_by_class
from frcnn.images.decoding import load_fitted
from frcnn.images.drawing import class_colour, draw_boxes, font_file, sheet, shortened
from frcnn.utils.outputs import new_file, output_folder

_SAMPLE_SIDE = 640
_MOST_BARS = 100
_MOST_POINTS = 5000
_MOST_IN_LEGEND = 20


def draw_dataset(dataset: Dataset, out: Path) -> None:
    folder = output_folder(out, "check")
    for split, samples in dataset.splits.items():
        tiles = [_labelled(sample, dataset.classes) for sample in varied_samples(samples, 9)]
        with new_file(folder / f"samples-{split}.jpg") as path:
            sheet(tiles, columns=3).save(path, quality=90)
    for name, figure in (
        ("class-counts.png", _class_counts(dataset)),
        ("box-sizes.png", _box_sizes(dataset)),
    ):
        with new_file(folder / name) as path:
            figure.savefig(path, dpi=110)


def varied_samples(samples: list[Sample], count: int) -> list[Sample]:
    """A seeded choice that prefers images which show a class not yet shown."""
    shuffled = [samples[place] for place in np.random.default_rng(0).permutation(len(samples))]
    first_of_class = {label: sample for sample in reversed(shuffled) for label in sample.labels.tolist()}
    return list(dict.fromkeys([*first_of_class.values(), *shuffled[:count]]))[:count]


def _labelled(sample: Sample, classes: list[str]) -> Image.Image:
    image, _ = load_fitted(sample.image, _SAMPLE_SIDE)
    captions = [
        classes[label] + (f" ({Kind(kind).name.lower()})" if kind else "")
        for label, _, kind, _ in sample.objects()
    ]
    return draw_boxes(image, sample.boxes * (image.width / sample.width), sample.labels, captions)


def _shown(name: str) -> str:
    """Shortened to fit, and with `$` kept from starting a formula."""
    return shortened(name, 30).replace("$", r"\$")


def _font(classes: list[str]) -> FontProperties:
    return FontProperties(fname=font_file("".join(classes)), size=10)


def _class_counts(dataset: Dataset) -> Figure:
    counts = np.array([count_by_class(samples, len(dataset.classes)) for samples in dataset.splits.values()])
    order = np.argsort(-counts.sum(0), kind="stable")[:_MOST_BARS]
    figure = Figure((8, 1.6 + 0.25 * len(order)), layout="constrained")
    axes = figure.add_subplot()
    rows = np.arange(len(order))
    for split, own, end in zip(dataset.splits, counts[:, order], counts[:, order].cumsum(0), strict=True):
        bars = axes.barh(rows, own, left=end - own, label=split)
    axes.bar_label(bars, [f"{total:,}" for total in counts.sum(0)[order]], padding=3)
    axes.set_yticks(rows, [_shown(dataset.classes[label]) for label in order], font=_font(dataset.classes))
    part = f" (the {len(order)} largest)" if len(order) < len(dataset.classes) else ""
    axes.set(
        title=f"Boxes in each class{part}", xlim=(0, 1.12 * counts.sum(0).max()), ylim=(len(rows) - 0.4, -0.6)
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside right upper")
    return figure


def _box_sizes(dataset: Dataset) -> Figure:
    samples = [sample for split in dataset.splits.values() for sample in split]
    boxes = np.concatenate([s.boxes for s in samples])
    labels = np.concatenate([s.labels for s in samples])
    sizes = boxes[:, 2:] - boxes[:, :2]
    figure = Figure((12, 5), layout="constrained")
    scatter, histogram = figure.subplots(1, 2)

    shown = np.random.default_rng(0).permutation(len(sizes))[:_MOST_POINTS]
    colours = 0.8 * np.array([class_colour(label) for label in range(len(dataset.classes))]) / 255
    scatter.scatter(*sizes[shown].T, s=8, c=colours[labels[shown]], alpha=0.6, linewidths=0)
    scatter.set(title="Box sizes", xlabel="width (px)", ylabel="height (px)", xscale="log", yscale="log")
    if len(dataset.classes) <= _MOST_IN_LEGEND:
        marks = [scatter.scatter([], [], color=colour) for colour in colours]
        figure.legend(
            marks, map(_shown, dataset.classes), loc="outside left upper", prop=_font(dataset.classes)
        )

    sides = np.sqrt(sizes.prod(1))
    histogram.hist(sides, np.geomspace(sides.min() / 1.1, sides.max() * 1.1, 40).tolist())
    histogram.set(title="Boxes by size", xlabel="side of a square of the same area (px)", xscale="log")
    for axis in (scatter.xaxis, scatter.yaxis, histogram.xaxis):
        axis.set_major_formatter(LogFormatter())
        axis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.4)))
    return figure
