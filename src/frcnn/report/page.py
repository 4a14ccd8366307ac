"""Writes a report: one self-contained page, and beside it the curves as a picture and two tables as CSV."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import jinja2

from frcnn.console import counted
from frcnn.data.check import Findings
from frcnn.metrics.diagnosis import Falsehood, Miss
from frcnn.outputs import unused_file
from frcnn.report import case_pictures, cases, charts, tables
from frcnn.report.advice import advise
from frcnn.report.subject import Subject

_MOST_IN_THE_MATRIX = 100  # classes


def write_report(folder: Path, subject: Subject) -> Path:
    """Overwrites nothing. Returns the page."""
    counts, mistakes = tables.count(subject), cases.label_mistakes(subject)
    galleries = cases.galleries(subject, mistakes)
    curves = charts.learning_curves(subject.run.history) if subject.run else []
    names = {"classes": "classes.csv", "mistakes": "label-mistakes.csv", "page": "report.html"}
    paths = {key: unused_file(folder / name) for key, name in names.items()}
    tables.write_csv(paths["classes"], tables.class_rows(subject, counts))
    tables.write_csv(paths["mistakes"], cases.mistake_rows(subject, mistakes))
    if curves:
        charts.save_png(curves, unused_file(folder / "curves.png"))

    matching = subject.examination.matching
    shown = (case for gallery in galleries.values() for case in (*gallery.leading, *gallery.further))
    page = _template().render(
        subject=subject,
        name=Path(subject.dataset.source).resolve().name,
        classes=subject.examination.classes,
        counts=counts,
        advice=advise(subject, counts, mistakes),
        learning_curves=curves,
        score_curves=charts.score_curves(subject),
        best_confidence=matching.best_confidence(),
        proposal_recall=charts.proposal_recall(subject, tables.size_groups(matching.objects)),
        matrix_labels=_most_confused(subject),
        galleries=galleries,
        pictures=case_pictures.draw_cases(subject, shown),
        data_counts=Findings(subject.dataset).counts(),
        paths=paths,
    )
    paths["page"].write_text(page, "utf-8", "backslashreplace")
    return paths["page"]


def _most_confused(subject: Subject) -> list[int]:
    """The classes for the matrix, in order, and then the background."""
    confusion = subject.diagnosis.confusion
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
    constants: dict[str, Any] = {"Miss": list(Miss), "Falsehood": list(Falsehood), "zip": zip}
    constants |= {"colours": (case_pictures.LABEL_COLOUR, case_pictures.DETECTION_COLOUR)}
    return environment.get_template("report.html", globals=constants)
