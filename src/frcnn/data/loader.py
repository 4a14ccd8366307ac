"""Padded batches, prepared ahead on threads."""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from frcnn.data.augment import Augmenter, Example
from frcnn.devices import loader_threads
from frcnn.ops.matching import Truth
from frcnn.structures import PADDING_GREY, Bools, Floats, Ints, padded_size
from frcnn.team.members import current_team
from frcnn.threads import map_ahead

_EPOCHS, _MOSAICS, _PICTURES = range(3)  # separate streams of random numbers


class Batch(NamedTuple):
    images: Tensor  # uint8 [B, H, W, 3]
    truth: Truth

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(change(self.images), Truth(*map(change, self.truth)))

    def pieces(self, most_images: int | None) -> list["Batch"]:
        size = most_images or max(1, len(self.images))
        return [self.map(itemgetter(slice(at, at + size))) for at in range(0, len(self.images), size)]

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda part: part.to(device, non_blocking=device.type == "cuda"))


def pad_truth(images: Sequence[tuple[Floats, Ints, Bools]], row_step: int = 1) -> Truth:
    """Pads each image's boxes, labels and ignore flags to a multiple of `row_step` that holds them."""
    most = max([1, *(len(boxes) for boxes, _, _ in images)])
    shape = (len(images), -(-most // row_step) * row_step)
    padded: tuple[NDArray[Any], ...] = (
        np.zeros((*shape, 4), np.float32),
        np.zeros(shape, np.int64),
        np.zeros(shape, bool),
        np.zeros(shape, bool),
    )
    for place, (boxes, labels, ignored) in enumerate(images):
        for array, values in zip(padded, (boxes, labels, ~ignored, ignored), strict=True):
            array[place, : len(boxes)] = values
    return Truth(*map(torch.from_numpy, padded))


def collate(examples: list[Example], row_step: int = 1, least_size: tuple[int, int] = (0, 0)) -> Batch:
    """Pads the images, at the bottom and right, to at least `least_size` (width and height)."""
    width, height = padded_size([least_size, *(example.pixels.shape[1::-1] for example in examples)])
    images = np.full((len(examples), height, width, 3), PADDING_GREY, np.uint8)
    for place, example in enumerate(examples):
        images[place, : example.pixels.shape[0], : example.pixels.shape[1]] = example.pixels
    return Batch(torch.from_numpy(images), pad_truth([example[1:] for example in examples], row_step))


class _Order(NamedTuple):
    step: int
    pictures: list[list[int]]  # each one's samples: four for a mosaic
    least_size: tuple[int, int]


class Loader:
    """An endless stream of full batches. Each follows from the seed and its step's number alone."""

    def __init__(
        self, augmenter: Augmenter, batch_size: int, seed: int, device: torch.device, few_shapes: bool = False
    ) -> None:
        """With `few_shapes`, batches are padded further: each shape costs a compilation or a CUDA graph."""
        self.augmenter, self.batch_size, self.seed, self.device = augmenter, batch_size, seed, device
        self.mosaic_share: Callable[[int], float] = lambda step: 0
        self._team, self._few_shapes = current_team.get(), few_shapes
        self._sizes = np.array([augmenter.size(sample) for sample in augmenter.samples])
        # Wide and tall pictures go in separate batches, which would otherwise be padded to squares.
        wide = self._sizes[:, 0] >= self._sizes[:, 1]
        self._groups = [np.flatnonzero(members) for members in (wide, ~wide)]
        if min(map(len, self._groups)) < batch_size:
            self._groups = [np.arange(len(wide))]
        self.steps_per_epoch = sum(-(-len(group) // batch_size) for group in self._groups)
        # A mosaic at a small scale shows more objects than any one image.
        most_objects = max(len(sample.boxes) for sample in augmenter.samples)
        self._row_step = most_objects * (1 if augmenter.plain_size else 2) if few_shapes else 1
        self._epoch = lru_cache(2)(self._shuffled)

    def batches(self, first_step: int = 0) -> Generator[Batch, None, None]:
        """This process's share of each."""
        return map_ahead(self._build, map(self._order, count(first_step)), loader_threads(self.device))

    def images_of(self, step: int) -> list[str]:
        """The files that a step showed, in any process."""
        samples = (self.augmenter.samples[i] for picture in self._order(step).pictures for i in picture)
        return list(dict.fromkeys(sample.cut_from or sample.image for sample in samples))

    def _shuffled(self, epoch: int) -> list[tuple[Ints, tuple[int, int]]]:
        rng, batches = np.random.default_rng([self.seed, _EPOCHS, epoch]), []
        for group in self._groups:
            least_size = padded_size(self._sizes[group].tolist()) if self._few_shapes else (0, 0)
            # A group's last batch is filled up from its first images.
            shape = (-(-len(group) // self.batch_size), self.batch_size)
            batches += [(indices, least_size) for indices in np.resize(rng.permutation(group), shape)]
        return [batches[place] for place in rng.permutation(len(batches))]

    def _order(self, step: int) -> _Order:
        epoch, place = divmod(step, self.steps_per_epoch)
        indices, least_size = self._epoch(epoch)[place]
        rng = np.random.default_rng([self.seed, _MOSAICS, step])
        four = np.column_stack([indices, rng.integers(len(self._sizes), size=(len(indices), 3))]).tolist()
        mosaics = rng.random(len(indices)) < (0 if self.augmenter.plain_size else self.mosaic_share(step))
        pictures = [own if mosaic else own[:1] for own, mosaic in zip(four, mosaics, strict=True)]
        return _Order(step, pictures, padded_size([least_size, *self._sizes[indices].tolist()]))

    def _build(self, order: _Order) -> Batch:
        examples = [
            self.augmenter.example(picture, np.random.default_rng([self.seed, _PICTURES, order.step, place]))
            for place, picture in list(enumerate(order.pictures))[self._team.rank :: self._team.size]
        ]
        batch = collate(examples, self._row_step, order.least_size)
        return batch.map(Tensor.pin_memory) if self.device.type == "cuda" else batch
