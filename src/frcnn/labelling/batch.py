"""One turn of the labelling loop: a batch of images, written for a labelling tool."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np

from frcnn.config import DetectOptions, LabelOptions, checked
from frcnn.datasets import files
from frcnn.datasets.dataset import Dataset, Sample
from frcnn.datasets.formats import WRITERS
from frcnn.datasets.writing import require_writable, write_dataset
from frcnn.errors import FrcnnError
from frcnn.inference.saving import as_sample
from frcnn.inference.streaming import Streamer
from frcnn.labelling.next_steps import next_steps
from frcnn.labelling.picking import FAINTEST_SCORE, pick
from frcnn.labelling.pool import Pool, find_pool, telling_stems
from frcnn.labelling.review import Suspect, find_suspects
from frcnn.metrics.evaluation import evaluate
from frcnn.model.thresholds import thresholds_for, with_conf
from frcnn.runtime.distributed import SINGLE_PROCESS
from frcnn.utils.console import counted, log, progress
from frcnn.utils.outputs import write_csv

SUGGESTIONS = "review.csv"


@dataclass(frozen=True)
class LabellingBatch:
    """What `Detector.label` wrote. Print it for the next steps."""

    folder: Path | None  # None if there was nothing to write
    images: list[str]  # the user's own files, the most worthwhile first
    summary: str
    next_steps: list[str]

    def to_dict(self) -> dict[str, Any]:
        """What `frcnn label --json` prints."""
        return {
            "folder": self.folder and str(self.folder),
            "images": self.images,
            "next_steps": self.next_steps,
        }

    def __str__(self) -> str:
        steps = (
            f"{number}. {indent(step, '   ').lstrip()}" for number, step in enumerate(self.next_steps, 1)
        )
        return "\n".join([self.summary, *steps])


def write_batch(
    predictor: Streamer, model: str, data: str, to: str, folder: Path, options: LabelOptions
) -> LabellingBatch:
    require_writable(to, folder)
    pool = find_pool(data)
    known = predictor.spec.classes
    classes = known + [name for name in pool.classes if name not in known]
    pool = _in_classes(pool, classes)
    suspects: list[Suspect] = []
    if options["review"]:
        suspects = _suspects(predictor, pool, data, options)
        if not suspects:
            return LabellingBatch(
                None, [], f"No label of {counted(len(pool.labelled), 'image')} looks wrong.", []
            )
        samples = [own.sample if WRITERS[to].has_notes else own.unchanged for own in suspects]
        changes = counted(sum(len(own.suggestions) for own in suspects), "suggested change")
        summary = (
            f"{counted(len(samples), 'image')} to review are in {folder}; {SUGGESTIONS} lists {changes}."
        )
    else:
        samples = _most_worth_labelling(predictor, pool, data, options)
        boxes = counted(sum(len(sample.boxes) for sample in samples), "box")
        summary = f"{len(samples):,} of {counted(len(pool.unlabelled), 'unlabelled image')} are in {folder}, "
        summary += f"with {boxes} from the model."

    images = [sample.image for sample in samples]
    written = write_dataset(
        Dataset(data, to, classes, {"all": samples}), to, folder, telling_stems(images, pool)
    )
    if suspects:
        write_csv(folder / SUGGESTIONS, _suggestion_rows(suspects, written.samples()))
    return LabellingBatch(folder, images, summary, next_steps(to, folder, data, model))


def _in_classes(pool: Pool, classes: list[str]) -> Pool:
    dataset = Dataset("", "", pool.classes, {"all": pool.labelled}).with_classes(classes)
    return Pool(classes, dataset.samples(), pool.unlabelled)


def _most_worth_labelling(predictor: Streamer, pool: Pool, data: str, options: LabelOptions) -> list[Sample]:
    if not pool.unlabelled:
        raise FrcnnError(
            f"{data}: every image has labels; join more as DATA+FOLDER, or check the labels with --review"
        )
    thresholds = thresholds_for(predictor.spec, options["conf"])
    results = predictor.stream(
        pool.unlabelled,
        np.minimum(thresholds, FAINTEST_SCORE),
        checked(DetectOptions, {}),
        on_error=lambda error: log.warning(f"{error}; left out"),
    )
    found = list(progress(results, total=len(pool.unlabelled), desc="Predicting"))
    guesses = [as_sample(own.above(thresholds)) for own in found]
    picked = pick(guesses, found, pool.labelled, options["count"]) if found else []
    if not picked:
        raise FrcnnError(
            f"{data}: each unlabelled image is unreadable, or a near-duplicate of a labelled one"
        )
    if len(picked) < min(options["count"], len(found)):
        log.info("The other images are near-duplicates of these or of labelled ones")
    return [guesses[place] for place in picked]


def _suspects(predictor: Streamer, pool: Pool, data: str, options: LabelOptions) -> list[Suspect]:
    if not pool.labelled:
        raise FrcnnError(f"{data}: there are no labels to review")
    if predictor.spec.class_map:
        raise FrcnnError("a review needs a model of all the classes, and this one was trained with --classes")
    if not any(label < len(predictor.spec.classes) for sample in pool.labelled for label in sample.labels):
        raise FrcnnError(f"{data}: none of its classes is among the model's {predictor.spec.classes[:5]}")
    results = predictor.for_scoring(pool.labelled, checked(DetectOptions, {}), SINGLE_PROCESS, traced=True)
    evaluation = evaluate(pool.labelled, pool.classes, results)
    thresholds = with_conf(predictor.spec, options["conf"]).thresholds_of(pool.classes)
    return find_suspects(evaluation, thresholds, options["count"])


def _suggestion_rows(suspects: list[Suspect], copies: list[Sample]) -> Iterable[Sequence[Any]]:
    yield ["file", "original", "suggestion", "class", "likelihood", "x1", "y1", "x2", "y2"]
    for suspect, copy in zip(suspects, copies, strict=True):
        for change, label, likelihood, box in suspect.suggestions:
            yield [files.name_of(copy.image), suspect.sample.image, change, label, likelihood, *box]
