"""A few sentences on what to try next. Each rule speaks only where its figures are clear, and quotes them."""

from collections.abc import Iterator

import numpy as np

from frcnn.metrics.diagnosis import Miss
from frcnn.report.report_data import ReportData
from frcnn.report.tables import Counts
from frcnn.utils.arrays import Doubles
from frcnn.utils.boxes import box_areas
from frcnn.utils.console import counted

_ENOUGH = 10  # cases, for a share of them to mean something
_TINY_SIDE = 20  # in the network's pixels
_CONFIDENT = 0.9


def advise(report: ReportData, counts: Counts) -> list[str]:
    if report.is_failing:  # its errors say nothing of thresholds, sizes or labels
        return []
    sentences = [
        *_on_training(report),
        *_on_size(report),
        *_on_classes(report, counts),
        *_on_misses(counts),
        *_on_labels(report),
    ]
    if counts.total.objects < 100:
        sentences.append(
            f"These figures rest on {counted(counts.total.objects, 'object')}, so small differences mean "
            "little. More labelled images in this split would make them firmer."
        )
    return sentences


def _validations(report: ReportData) -> tuple[Doubles, Doubles]:
    """The epochs, and their AP."""
    history = report.run.history if report.run else {"epoch": np.zeros(0), "AP": np.zeros(0)}
    validated = np.isfinite(history["AP"])
    return history["epoch"][validated], history["AP"][validated]


def _two_thirds_in(epochs: Doubles) -> int:
    return int(np.abs(epochs[:-1] - 0.7 * epochs[-1]).argmin())


def is_still_rising(report: ReportData) -> bool:
    """Also of a run that was too short of time to show a curve."""
    epochs, aps = _validations(report)
    if len(aps) < 3:
        return report.run is not None and report.run.config.get("plan", {}).get("image_cost", 1) < 1
    return bool(aps[-1] > aps[:-1].max() and aps[-1] > aps[_two_thirds_in(epochs)] + 0.015)


def _on_training(report: ReportData) -> Iterator[str]:
    epochs, aps = _validations(report)
    if len(aps) < 3:
        return
    earlier = _two_thirds_in(epochs)
    peak = int(aps.argmax())
    if aps[-1] < aps[peak] - 0.03:
        yield (
            f"Validation AP peaked at {aps[peak]:.3f} in epoch {epochs[peak]:g} and ended at {aps[-1]:.3f}. "
            "More images are likelier to help than a longer run."
        )
    elif is_still_rising(report):
        yield (
            f"Validation AP was still rising, from {aps[earlier]:.3f} in epoch {epochs[earlier]:g} to "
            f"{aps[-1]:.3f} at the end. Try a longer run, with --time or --epochs."
        )


def _on_size(report: ReportData) -> Iterator[str]:
    objects = report.evaluation.matching.objects
    spec = report.spec
    tiling = report.spec.tiling()
    scales = [
        tiling.scale if tiling else spec.resize_rule.size(sample.width, sample.height)[0] / sample.width
        for sample in report.evaluation.samples
    ]
    tiny = np.sqrt(box_areas(objects.boxes)) * np.array(scales)[objects.images] < _TINY_SIDE
    missed = [report.diagnosis.missed[objects.counted & group] for group in (tiny, ~tiny)]
    others = missed[1].mean() if len(missed[1]) else 0
    if missed[0].sum() >= _ENOUGH and missed[0].mean() > others + 0.15:
        remedy = "a smaller --tile" if tiling else f"an --imgsz above {spec.image_size}"
        contrast = f", against {others:.0%} of the others" if len(missed[1]) else ""
        yield (
            f"Of the {len(missed[0]):,} objects that the network sees at under {_TINY_SIDE} px, "
            f"{missed[0].mean():.0%} were missed{contrast}. Try training with {remedy}."
        )


def _on_classes(report: ReportData, counts: Counts) -> Iterator[str]:
    classes = report.evaluation.classes
    confusion = report.diagnosis.confusion[:-1, :-1]
    taught = _training_boxes(report)
    weak = []
    for own in sorted(report.scores.classes, key=lambda own: own.AP or 0):
        if own.AP is None or own.objects < 3 or own.name not in taught:
            continue
        is_rare = taught[own.name] < np.mean(list(taught.values())) / 2
        if is_rare and own.AP < 0.75 * report.scores.AP:
            weak.append(f"“{own.name}” (AP {own.AP:.2f} from {counted(taught[own.name], 'training box')})")
    if weak:
        yield (
            f"Label more of {', '.join(weak[:3])}: few examples, and well below the overall AP of "
            f"{report.scores.AP:.2f}."
        )
    mixed = confusion - np.diag(confusion.diagonal())
    labelled, detected = np.unravel_index(mixed.argmax(), mixed.shape)
    if mixed.max() >= max(5, 0.1 * counts.by_class[labelled].objects):
        yield (
            f"{mixed.max()} of the {counts.by_class[labelled].objects} “{classes[labelled]}” objects were "
            f"called “{classes[detected]}”. Check that the two are labelled consistently, and add examples."
        )


def _training_boxes(report: ReportData) -> dict[str, int]:
    config = report.run.config if report.run else {}
    return dict(zip(report.spec.classes, config.get("trained_on", {}).get("boxes", []), strict=False))


def _on_misses(counts: Counts) -> Iterator[str]:
    misses = dict(zip(Miss, counts.total.misses, strict=True))
    total = sum(misses.values())
    if misses[Miss.NMS] >= max(_ENOUGH, total / 4):
        yield (
            f"NMS removed a good, confident box for {misses[Miss.NMS]} of the {total} missed objects. "
            "If objects often overlap, try a higher --nms, which also lets more duplicates through."
        )
    if misses[Miss.LOW_SCORE] >= max(_ENOUGH, total / 2):
        yield (
            f"{misses[Miss.LOW_SCORE]} of the {total} missed objects had a good box with a score under "
            "the threshold. Where a miss costs more than a false alarm, use a lower --conf."
        )


def _precision_when_confident(report: ReportData) -> float:
    return float(report.evaluation.matching.tally(np.array([_CONFIDENT])).overall().precision[0])


def confident_mistakes(report: ReportData) -> int:
    """How many confident detections the labels contradict, if that is several and the model is reliable."""
    scores = report.evaluation.matching.scores
    rows = [own.detection for own in report.diagnosis.label_mistakes if own.detection is not None]
    count = int((scores[rows] >= _CONFIDENT).sum())
    return count if count >= 3 and _precision_when_confident(report) >= 0.8 else 0


def _on_labels(report: ReportData) -> Iterator[str]:
    if count := confident_mistakes(report):
        yield (
            f"{_precision_when_confident(report):.0%} of the detections that score {_CONFIDENT} or more are "
            f"right, yet {count} of them have no label, or one of another class. Look through the likely "
            "label mistakes: wrong labels lower the scores and mislead training."
        )
