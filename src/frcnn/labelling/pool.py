"""The images of a project that have labels, and those that still lack them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from frcnn.datasets import files
from frcnn.datasets.candidates import NoLabels
from frcnn.datasets.dataset import Labelling, Sample
from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.image_index import FOLDER_JOINER, folded, telling_folders

_NO_PHOTOS = re.compile(r"(?i)(\w*[ _-])?masks?|segmentation(class|object)\w*")  # as a folder's name


class Pool(NamedTuple):
    classes: list[str]
    labelled: list[Sample]
    unlabelled: list[str]


def find_pool(data: str | Path) -> Pool:
    try:
        dataset = load_dataset(data, unlabelled="skip", says_unlabelled=False)
    except NoLabels as error:
        return Pool([], [], _photos(error.images))
    labelled = {own.image: own for own in dataset.samples() if own.labelling is Labelling.LABELLED}
    return Pool(dataset.classes, list(labelled.values()), _photos(dataset.unlabelled))


def _photos(images: list[str]) -> list[str]:
    return [image for image in images if not _NO_PHOTOS.fullmatch(files.name_of(files.folder_of(image)))]


def telling_stems(chosen: list[str], pool: Pool) -> dict[str, str]:
    """For each image whose stem others share, a name with enough of its folders to find it again by."""
    everything = [*(sample.image for sample in pool.labelled), *pool.unlabelled]
    stems = {folded(files.stem_of(image)) for image in chosen}
    namesakes = (image for image in everything if folded(files.stem_of(image)) in stems)
    uses = Counter(folded(name) for image in namesakes for name in _ever_longer_names(image))
    return {
        image: next(
            (name for name in _ever_longer_names(image) if uses[folded(name)] == 1), files.stem_of(image)
        )
        for image in chosen
    }


def _ever_longer_names(image: str) -> Iterator[str]:
    name = files.stem_of(image)
    yield name
    for folder in reversed(telling_folders(image)):
        name = folder + FOLDER_JOINER + name
        yield name
