"""Picks the images most worth labelling, from what a model made of them."""

from collections.abc import Sequence

import numpy as np

from frcnn.datasets.dataset import Sample, count_by_class
from frcnn.datasets.duplicates import Signatures, groups_of, near_duplicate_pairs, signatures_of
from frcnn.datasets.joining import KnownImages
from frcnn.detections import Detections
from frcnn.utils.arrays import Doubles, Floats

FAINTEST_SCORE = 0.05  # that says anything of an image
_LEAST_WORTH = 1e-3  # so that images without detections are still picked for their looks
_BLOCK = 1024


def pick(
    guesses: Sequence[Sample], found: Sequence[Detections], labelled: list[Sample], count: int
) -> list[int]:
    """Places in `guesses`, best first. Fewer than `count` if the rest are near-duplicates.

    `guesses` are the unlabelled images with their confident boxes, and `found` has the faint ones too.
    All number the classes alike.
    """
    classes = len(found[0].classes)
    everything = [*guesses, *labelled]
    signatures = signatures_of(everything)
    groups = np.zeros(len(everything), np.int64)
    for number, members in enumerate(
        groups_of(len(everything), near_duplicate_pairs(everything, signatures))
    ):
        groups[members] = number
    known = KnownImages(labelled)
    is_open = ~np.isin(groups[: len(guesses)], groups[len(guesses) :])
    is_open &= np.array([not known.copies_of(guess) for guess in guesses])

    doubts = np.stack([_doubt_by_class(own) for own in found])  # [N, K]
    examples = 1.0 + np.array(count_by_class(labelled, classes)[:classes] if labelled else [0] * classes)
    looks = _looks(signatures)
    distances = _to_nearest(looks[: len(guesses)], looks[len(guesses) :])
    picked: list[int] = []
    while len(picked) < count and is_open.any():
        # A class gains less from each further example, so rare classes weigh more.
        gains = (np.sqrt(examples + doubts) - np.sqrt(examples)).sum(1)
        best = int(np.where(is_open, (gains + _LEAST_WORTH) * np.sqrt(distances), -1).argmax())
        picked.append(best)
        is_open &= groups[: len(guesses)] != groups[best]
        examples += doubts[best]
        distances = np.minimum(distances, _to_nearest(looks[: len(guesses)], looks[best : best + 1]))
    return picked


def _doubt_by_class(found: Detections) -> Doubles:
    """How many objects of each class [K] the model is unsure of. A score of one half counts as one."""
    return np.bincount(found.labels, 4 * found.scores * (1 - found.scores), len(found.classes)).astype(float)


def _looks(signatures: Signatures) -> Floats:
    """The thumbnails, scaled so that two images taken at random are about 1 apart."""
    looks = signatures["thumbnail"].astype(np.float32)
    looks -= looks.mean(0)
    return looks / max(np.sqrt(2 * np.square(looks).sum(1).mean()), 1)


def _to_nearest(looks: Floats, others: Floats) -> Floats:
    """Each one's distance to the nearest of `others`, up to 1."""
    squares = np.ones(len(looks), np.float32)
    for start in range(0, len(others), _BLOCK):
        block = others[start : start + _BLOCK]
        apart = np.square(looks).sum(1)[:, None] - 2 * looks @ block.T + np.square(block).sum(1)
        squares = np.minimum(squares, apart.min(1))
    return np.sqrt(squares.clip(min=0))
