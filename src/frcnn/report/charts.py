"""Line charts, as SVG for the page and as PNG. They hold no text of the user's."""

from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from frcnn.images.drawing import class_colour
from frcnn.metrics.matching import CONFIDENCES, Tally
from frcnn.report.report_data import LOSS_TITLES, Columns, ReportData

_INCHES = (3.9, 2.9)
_INK = "#1c2430"


class Line(NamedTuple):
    x: NDArray[Any]
    y: NDArray[Any]
    style: dict[str, Any]  # as matplotlib's `plot` takes it


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    axes: dict[str, Any]  # as `Axes.set` takes them


def dark_class_colour(label: int) -> str:
    return "#" + "".join(f"{round(0.8 * channel):02x}" for channel in class_colour(label))


def learning_curves(history: Columns) -> list[Chart]:
    def chart(title: str, names: dict[str, str], **axes: Any) -> Chart:
        lines = []
        for column, label in names.items():
            known = np.isfinite(history.get(column, np.zeros(0)))
            if known.any():
                style = {"label": label, "marker": "." if known.sum() < 30 else ""}
                lines.append(Line(history["epoch"][known], history[column][known], style))
        last = 1.03 * history["epoch"][-1]
        top = 1.35 * max((line.y.max() for line in lines), default=0) or 1  # with room for the legend
        return Chart(title, lines, {"xlabel": "epoch", "xlim": (0, last), "ylim": (0, top), **axes})

    return [
        chart("Total loss", {"loss": "training", "val_loss": "validation"}),
        chart("The four losses", LOSS_TITLES),
        chart("Validation AP", {"AP": "AP", "AP50": "AP50", "AP75": "AP75"}, ylim=(0, 1.02)),
        chart("Learning rate", {"lr": ""}),
    ]


def score_curves(report: ReportData) -> list[Chart]:
    curves = report.evaluation.matching.curves
    unit = {"xlim": (0, 1), "ylim": (0, 1.02)}
    tallies = map(curves.of_class, range(len(curves.hits)))
    by_class = {label: tally for label, tally in enumerate(tallies) if tally.objects.any()}
    precision: list[Line] = []
    f1: list[Line] = []
    for label, tally in [*by_class.items(), (None, curves.overall())]:
        for name, lines, (x, y) in (
            ("pr", precision, _precision_by_recall(tally)),
            ("f1", f1, (CONFIDENCES, tally.f1)),
        ):
            style: dict[str, Any] = {"color": _INK, "linewidth": 2.2, "label": "all objects"}
            if label is not None:  # the page's filter finds a class's line by this id
                style = {"color": dark_class_colour(label), "linewidth": 1, "gid": f"{name}-class-{label}"}
            lines.append(Line(x, y, style))
    return [
        Chart("Precision against recall", precision, {"xlabel": "recall", **unit}),
        Chart("F1 against the threshold", f1, {"xlabel": "threshold", **unit}),
    ]


def _precision_by_recall(tally: Tally) -> tuple[NDArray[Any], NDArray[Any]]:
    """The best precision at each recall or more, as AP takes it."""
    envelope = np.maximum.accumulate(np.nan_to_num(tally.precision))
    return np.append(tally.recall, 0), np.append(envelope, envelope[-1])


def proposal_recall(report: ReportData, size_groups: dict[str, NDArray[np.bool_]]) -> Chart:
    ranks = report.evaluation.evidence.proposal_rank
    most = report.spec.proposals if report.spec.head_width else report.spec.max_detections
    counts = np.unique(np.geomspace(1, most).round())
    groups = {"all": report.evaluation.matching.objects.counted, **size_groups}
    lines = [
        Line(counts, np.searchsorted(np.sort(ranks[own]), counts) / own.sum(), {"label": name})
        for name, own in groups.items()
        if own.any()
    ]
    lines[0].style.update(color=_INK, linewidth=2.2)
    where = "a tile" if report.spec.tile else "an image"
    axes = {"xlabel": f"proposals in {where}", "xscale": "log", "ylim": (0, 1.02)}
    return Chart("Objects that a proposal reaches", lines, axes)


def as_svg(chart: Chart) -> str:
    figure = Figure(_INCHES)
    text = StringIO()
    _draw(chart, figure.add_axes((0.14, 0.16, 0.83, 0.73)))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]


def save_png(charts: list[Chart], path: Path) -> None:
    """Four charts."""
    figure = Figure((2.4 * _INCHES[0], 2.4 * _INCHES[1]))
    margins = {"left": 0.07, "right": 0.98, "bottom": 0.08, "top": 0.95, "hspace": 0.32}
    for chart, axes in zip(charts, figure.subplots(2, 2, gridspec_kw=margins).flat, strict=True):
        _draw(chart, axes)
    figure.savefig(path, dpi=110)


def _draw(chart: Chart, axes: Axes) -> None:
    for x, y, style in chart.lines:
        axes.plot(x, y, **style)
    axes.set(title=chart.title, **chart.axes)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.ticklabel_format(axis="y", scilimits=(-2, 4))
    axes.minorticks_off()
    axes.grid(color="#e6e8ec")
    axes.spines[["top", "right"]].set_visible(False)
    if any(line.style.get("label") for line in chart.lines):
        columns = 2 if len(chart.lines) == len(LOSS_TITLES) else 1
        axes.legend(fontsize=9, edgecolor="none", ncols=columns)
