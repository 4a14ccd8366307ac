"""Writes a report: one self-contained page, and beside it the curves as an image and two tables as CSV."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import jinja2

from frcnn.metrics.diagnosis import FalsePositive, Miss
from frcnn.report import case_images, cases, charts, tables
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
    paths = {key: unused_file(folder / name) for key, name in names.items()}
    write_csv(paths["classes"], tables.class_rows(report, counts))
    write_csv(paths["mistakes"], cases.mistake_rows(report, mistakes))
    if curves:
        with new_file(folder / "curves.png") as path:
            charts.save_png(curves, path)

    matching = report.evaluation.matching
    shown = (case for gallery in galleries.values() for case in (*gallery.leading, *gallery.further))
    page = _template().render(
        report=report,
        name=Path(report.dataset.source).resolve().name,
        classes=report.evaluation.classes,
        counts=counts,
        advice=advise(report, counts, mistakes),
        learning_curves=curves,
        score_curves=charts.score_curves(report),
        best_confidence=matching.best_confidence(),
        proposal_recall=charts.proposal_recall(report, tables.size_groups(matching.objects)),
        matrix_labels=_most_confused(report),
        galleries=galleries,
        jpegs=case_images.draw_cases(report, shown),
        data_counts=Findings(report.dataset).counts(),
        paths=paths,
    )
    paths["page"].write_text(page, "utf-8", "backslashreplace")
    return paths["page"]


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
        "number": "{:,}".format,
        "counted": counted,
        "jpeg": lambda content: f"data:image/jpeg;base64,{b64encode(content).decode()}",
        "svg": charts.as_svg,
        "class_colour": charts.dark_class_colour,
    }
    constants: dict[str, Any] = {"Miss": list(Miss), "FalsePositive": list(FalsePositive), "zip": zip}
    constants |= {"colours": (case_images.LABEL_COLOUR, case_images.DETECTION_COLOUR)}
    return environment.get_template("report.html", globals=constants)
