"""The report's opening: how good the model is, in plain words, and the one thing to do next."""

import math
from typing import NamedTuple

from frcnn.metrics.diagnosis import Miss
from frcnn.report import paths
from frcnn.report.advice import confident_mistakes, is_still_rising
from frcnn.report.report_data import ReportData
from frcnn.report.tables import Counts, Row
from frcnn.utils.console import counted

_FEWEST_TO_JUDGE = 3  # objects of a class
_SHORTEST_RUN = 3  # epochs
_LONG_RUN = 20
_WEAKER_BY = 0.1  # in recall
_DEAD_RECALL = 0.1
_LONGER = 4  # times the run's time
_REASONS = {
    Miss.NO_PROPOSAL: "it often does not notice them at all",
    Miss.WRONG_CLASS: "it takes them for another class",
    Miss.LOOSE: "its boxes for them are loose",
    Miss.NMS: "they overlap, and one box displaces the other",
    Miss.LOW_SCORE: "it is unsure of them",
    Miss.BAD_LABEL: "several of their labels look wrong",
}


class NextStep(NamedTuple):
    reason: str
    command: str


def opening(report: ReportData, counts: Counts) -> str:
    """For all classes."""
    total = counts.total
    sentences = []
    if report.is_failing:
        sentences.append("This model does not work yet.")
    if _is_barely_trained(report):
        sentences.append(f"It was trained for only {report.epochs:g} of the many epochs that it needs.")
    sentences.append(_performance(total, "object", "The model" if not sentences else "It"))
    if dead := _dead(counts):
        amount = "almost nothing" if any(row.found for row in dead) else "nothing"
        sentences.append(f"It finds {amount} of {', '.join(f'“{row.name}”' for row in dead[:5])}.")
    elif weakest := _weakest(counts):
        sentences.append(f"“{weakest.name}” is the weakest class, because {_reason(weakest)}.")
    return " ".join(sentences)


def opening_of_class(row: Row) -> str:
    if not row.objects:
        return (
            f"These images hold no “{row.name}”, and the model draws {counted(row.detections, 'box')} for it."
        )
    why = f" Where it misses them, it is mostly because {_reason(row)}." if any(row.misses) else ""
    return _performance(row, f"“{row.name}” object", "The model") + why


def _performance(row: Row, noun: str, subject: str) -> str:
    if row.precision is None:
        return f"{subject} detects none of the {counted(row.objects, noun)}."
    return (
        f"{subject} finds {100 * (row.recall or 0):.0f} of 100 {noun}s, "
        f"and {100 * row.precision:.0f} of 100 boxes that it draws are right."
    )


def _reason(row: Row) -> str:
    return _REASONS[max(zip(Miss, row.misses, strict=True), key=lambda pair: pair[1])[0]]


def _dead(counts: Counts) -> list[Row]:
    return [row for row in counts.by_class if row.objects >= _FEWEST_TO_JUDGE and _recall(row) < _DEAD_RECALL]


def _weakest(counts: Counts) -> Row | None:
    """If one is clearly behind the best."""
    judged = sorted((row for row in counts.by_class if row.objects >= _FEWEST_TO_JUDGE), key=_recall)
    return judged[0] if judged and _recall(judged[0]) <= _recall(judged[-1]) - _WEAKER_BY else None


def _recall(row: Row) -> float:
    return row.recall or 0


def _is_barely_trained(report: ReportData) -> bool:
    epochs = math.inf if report.epochs is None else report.epochs
    return epochs < 1 or (epochs < _SHORTEST_RUN and report.scores.AP50 < 0.5)


def next_step(report: ReportData, counts: Counts) -> NextStep:
    model = report.model_name
    data = paths.shown_data(report.dataset.source)
    is_short = (report.epochs or math.inf) < _LONG_RUN and (report.is_failing or _dead(counts))
    if _is_barely_trained(report) or is_still_rising(report) or is_short:
        minutes = max(10, round(_LONGER * report.seconds / 60))
        classes = ["--classes", report.classes_option] if report.classes_option else []
        return NextStep(
            "Train it for longer.",
            paths.command_line("train", data, "--model", model, "--time", f"{minutes}m", *classes),
        )
    if report.is_failing:
        return NextStep(
            "Check that the labels lie on their objects, and are of the kind that the model was trained for.",
            paths.command_line("check", data, "--out", "samples"),
        )
    weak = next(iter(_dead(counts)), None) or _weakest(counts)
    if confident_mistakes(report) and not _dead(counts) and not report.spec.class_map:
        return NextStep(
            "Correct the labels that look wrong.",
            paths.command_line(
                "label", model, data, "--review", "--to", "label-studio", "--out", "to-review"
            ),
        )
    if weak or counts.total.found < 0.9 * counts.total.objects:
        reason = f"Label more images, above all with “{weak.name}”." if weak else "Label more images."
        if not report.dataset.unlabelled:
            reason += " Put new ones in a folder new-images."
            data += "+new-images"
        return NextStep(
            reason, paths.command_line("label", model, data, "--to", "label-studio", "--out", "to-label")
        )
    return NextStep(
        "Try it on images that it has not seen, in a folder new-images.",
        paths.command_line("predict", model, "new-images", "--out", "drawn"),
    )
