"""Writes a report: one self-contained page, and beside it the curves as an image and two tables as CSV."""

import shlex
from base64 import b64encode
from pathlib import Path
from typing import Any

import jinja2

from frcnn.metrics.diagnosis import FalsePositive, Miss
from frcnn.metrics.matching import Tally
from frcnn.report import case_images, cases, charts, paths, summary, tables
from frcnn.report.advice import advise
from frcnn.report.check import Findings
from frcnn.report.report_data import ReportData
from frcnn.utils.console import counted
from frcnn.utils.outputs import new_file, unused_file, write_csv

_MOST_IN_THE_MATRIX = 100  # classes


def write_report(folder: Path, report: ReportData) -> Path:
    """Overwrites nothing. Returns the page."""
    counts = tables.count(report)
    mistakes = cases.label_mistakes(report)
    galleries = cases.galleries(report, mistakes)
    curves = charts.learning_curves(report.run.history) if report.run else []
    names = {"classes": "classes.csv", "mistakes": "label-mistakes.csv", "page": "report.html"}
    files = {key: unused_file(folder / name) for key, name in names.items()}
    write_csv(files["classes"], tables.class_rows(report, counts))
    write_csv(files["mistakes"], cases.mistake_rows(report, mistakes))
    if curves:
        with new_file(folder / "curves.png") as path:
            charts.save_png(curves, path)

    matching = report.evaluation.matching
    shown = (case for gallery in galleries.values() for case in (*gallery.leading, *gallery.further))
    page = _template().render(
        report=report,
        opening=summary.opening(report, counts),
        next_step=summary.next_step(report, counts),
        left_out=_left_out(report),
        thresholds=report.spec.thresholds_of(report.evaluation.classes).astype(float).round(3).tolist(),
        slider_curves=_slider_curves(report),
        classes=report.evaluation.classes,
        counts=counts,
        advice=advise(report, counts),
        learning_curves=curves,
        score_curves=charts.score_curves(report),
        proposal_recall=charts.proposal_recall(report, tables.size_groups(matching.objects)),
        matrix_labels=_most_confused(report),
        galleries=galleries,
        jpegs=case_images.draw_cases(report, shown),
        data_counts=Findings(report.dataset).counts(),
        files=files,
    )
    files["page"].write_text(page, "utf-8", "backslashreplace")
    return files["page"]


def _left_out(report: ReportData) -> list[str]:
    """Why the report's counts are not those of the dataset."""
    scores = report.scores
    reasons = []
    splits = report.dataset.splits
    whole = splits.get(scores.split)
    if whole is None:
        reasons.append(f"The set has no {scores.split} split of its own, so training set these images aside.")
    elif len(whole) > scores.images:
        reasons.append(
            f"That is {scores.images:,} of the split's {len(whole):,} images. The others are training images "
            "or their copies, or did not fit in the run's time."
        )
    if uncounted := int((~report.evaluation.matching.objects.counted).sum()):
        reasons.append(
            f"{counted(uncounted, 'more box')} marked as difficult or as a crowd count neither way."
        )
    return reasons


def _slider_curves(report: ReportData) -> dict[str, Any]:
    """The counts at each threshold, and the command to which the slider adds it."""
    curves = report.evaluation.matching.curves
    classes = report.evaluation.classes
    thresholds = report.spec.thresholds_of(classes).tolist()

    def entry(tally: Tally, threshold: float, prefix: str) -> dict[str, Any]:
        command = paths.command_line("predict", report.model_name, "new-images", "--conf")
        return {
            "hits": tally.hits.tolist(),
            "detections": tally.detections.tolist(),
            "objects": int(tally.objects[0]),
            "threshold": threshold,
            "command": f"{command} {prefix and shlex.quote(prefix)}",
        }

    by_class = {
        str(k): entry(curves.of_class(k), thresholds[k], f"{name}=") for k, name in enumerate(classes)
    }
    return {"": entry(curves.overall(), report.spec.confidence, ""), **by_class}


def _most_confused(report: ReportData) -> list[int]:
    """The classes for the matrix, in order, and then the background."""
    confusion = report.diagnosis.confusion
    errors = (confusion.sum(0) + confusion.sum(1) - 2 * confusion.diagonal())[:-1]
    return [*sorted((-errors).argsort(kind="stable")[:_MOST_IN_THE_MATRIX].tolist()), len(errors)]


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("frcnn.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": lambda value: "\N{EN DASH}" if value is None else f"{value:.3f}",
        "percent": lambda value: "\N{EN DASH}" if value is None else f"{value:.0%}",
        "opening_of_class": summary.opening_of_class,
        "shown_data": paths.shown_data,
        "in_command": paths.in_command,
        "number": "{:,}".format,
        "counted": counted,
        "jpeg": lambda content: f"data:image/jpeg;base64,{b64encode(content).decode()}",
        "svg": charts.as_svg,
        "class_colour": charts.dark_class_colour,
    }
    constants: dict[str, Any] = {"Miss": list(Miss), "FalsePositive": list(FalsePositive), "zip": zip}
    constants |= {"colours": (case_images.LABEL_COLOUR, case_images.DETECTION_COLOUR)}
    return environment.get_template("report.html", globals=constants)
