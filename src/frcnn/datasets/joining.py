"""Joins datasets: `A+B`, and a set with a separate validation set."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from frcnn.datasets.dataset import SPLITS, Dataset, Labelling, Sample
from frcnn.datasets.duplicates import look_the_same
from frcnn.datasets.fixing import report_similar_names
from frcnn.datasets.image_index import original_stem
from frcnn.datasets.problems import Fault, Problem
from frcnn.utils.console import log


def join(source: str, parts: list[Dataset], merge_copies: bool = True) -> Dataset:
    """Classes are matched by name. Beside a set with splits, one without is training data.

    With `merge_copies`, an image that is in two sets stays in the earlier one's split, with the later labels.
    """
    if len(parts) == 1:
        return parts[0]
    classes = list(dict.fromkeys(name for part in parts for name in part.classes))
    problems = [problem for part in parts for problem in part.problems]
    report_similar_names({name: part.source for part in parts for name in part.classes}, problems)
    has_splits = any("all" not in part.splits for part in parts)

    splits: dict[str, dict[str, Sample]] = {name: {} for name in SPLITS}
    for part in parts:
        places = {sample: split for split in splits.values() for sample in split.values()}
        earlier = KnownImages(places if merge_copies else [])
        for name, samples in part.with_classes(classes).splits.items():
            joined = splits["train" if has_splits and name == "all" else name]
            for sample in samples:
                copies = earlier.copies_of(sample)
                for old in copies:
                    if old.labelling is Labelling.PENDING and sample.labelling is Labelling.LABELLED:
                        places[old].pop(old.image, None)  # it was labelled to be trained on
                        joined[old.image] = _relabelled(old, sample, problems)
                    else:
                        places[old][old.image] = _relabelled(old, sample, problems)
                if not copies:
                    joined.setdefault(sample.image, sample)

    formats = "+".join(dict.fromkeys(name for part in parts for name in part.format.split("+")))
    kept = {name: _without_pending(list(samples.values())) for name, samples in splits.items() if samples}
    roots = list(dict.fromkeys(root for part in parts for root in part.roots))
    return Dataset(source, formats, classes, kept, problems, roots=roots)


def with_validation(dataset: Dataset, other: Dataset) -> Dataset:
    other.require_usable()
    own = {"train": next(iter(dataset.splits.values()))} if len(dataset.splits) == 1 else dict(dataset.splits)
    if own.pop("val", None):
        log.info(f"The val split of {dataset.source} is not used")
    parts = [replace(dataset, splits=own), replace(other, splits={"val": other.split_to_score()[1]})]
    return join(dataset.source, parts, merge_copies=False)


class KnownImages:
    """Finds an image again in another set. Only files of one name or one length are compared."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._by_stem = defaultdict(list)
        self._by_digest: dict[bytes, list[Sample]] = defaultdict(list)
        self._unread = defaultdict(list)  # by length
        for sample in samples:
            self._by_stem[original_stem(sample.image)].append(sample)
            self._unread[os.path.getsize(sample.image)].append(sample)

    def copies_of(self, sample: Sample) -> list[Sample]:
        """Identical files under any name; or else the image under its own name, saved again by a tool."""
        length = os.path.getsize(sample.image)
        if length in self._unread:
            for old in self._unread[length]:
                self._by_digest[old.appearance.digest()].append(old)
            self._unread[length] = []
            if identical := self._by_digest.get(sample.appearance.digest()):
                return identical
        namesakes = self._by_stem.get(original_stem(sample.image), [])
        return [old for old in namesakes if _is_saved_again(old, sample)]


def _is_saved_again(old: Sample, new: Sample) -> bool:
    return (old.width, old.height) == (new.width, new.height) and look_the_same(old, new)


def _relabelled(old: Sample, new: Sample, problems: list[Problem]) -> Sample:
    if new.labelling is not Labelling.LABELLED:
        return old
    is_same = np.array_equal(old.labels, new.labels) and np.allclose(old.boxes, new.boxes, atol=1.01)
    if old.labelling is Labelling.LABELLED and not is_same:
        message = f"is the same image as {old.image}, with other labels; these later ones are used"
        problems.append(Problem(Fault.RELABELLED, new.image, message))
    return replace(new, image=old.image, appearance=old.appearance)


def _without_pending(samples: list[Sample]) -> list[Sample]:
    """A split without any labels must not become the background of one that has them."""
    return [sample for sample in samples if sample.labelling is not Labelling.PENDING] or samples
