"""Padded batches, prepared ahead on threads."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from frcnn.data.augment import Augmenter, Example
from frcnn.devices import loader_threads
from frcnn.ops.matching import Truth
from frcnn.structures import PADDING_GREY, Bools, Floats, Ints, padded_size
from frcnn.threads import map_ahead


class Batch(NamedTuple):
    images: Tensor  # uint8 [B, H, W, 3]
    truth: Truth

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(change(self.images), Truth(*map(change, self.truth)))

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda part: part.to(device, non_blocking=device.type == "cuda"))


def pad_truth(images: Sequence[tuple[Floats, Ints, Bools]], least_rows: int = 1) -> Truth:
    """Pads each image's boxes, labels and ignore flags to `least_rows`, doubled until none is cut off."""
    rows = least_rows
    while rows < max(len(boxes) for boxes, _, _ in images):
        rows *= 2
    shape = (len(images), rows)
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


def collate(examples: list[Example], least_rows: int = 1, least_size: tuple[int, int] = (0, 0)) -> Batch:
    """Pads the images, at the bottom and right, to at least `least_size` (width and height)."""
    width, height = padded_size([least_size, *(example.pixels.shape[1::-1] for example in examples)])
    images = np.full((len(examples), height, width, 3), PADDING_GREY, np.uint8)
    for place, example in enumerate(examples):
        images[place, : example.pixels.shape[0], : example.pixels.shape[1]] = example.pixels
    return Batch(torch.from_numpy(images), pad_truth([example[1:] for example in examples], least_rows))


class Loader:
    """An endless stream of full batches. Each has its own random generator, so thread timing changes none."""

    def __init__(self, augmenter: Augmenter, batch_size: int, seed: int, device: torch.device) -> None:
        self.augmenter, self.batch_size, self.seed, self.device = augmenter, batch_size, seed, device
        self.steps_per_epoch = -(-len(augmenter.samples) // batch_size)
        self.mosaic_share = 0.0  # the schedule sets this as training goes
        self.least_rows, self.least_size = 1, (0, 0)  # raised to give a compiled step one shape

    def batches(self) -> Generator[Batch, None, None]:
        return map_ahead(self._build, self._plans(), loader_threads(self.device))

    def _plans(self) -> Iterator[tuple[list[int], np.random.Generator, float]]:
        rng = np.random.default_rng(self.seed)
        while True:
            # An epoch's last batch is filled up from its first images.
            order = np.resize(
                rng.permutation(len(self.augmenter.samples)), (self.steps_per_epoch, self.batch_size)
            )
            for indices in order.tolist():
                yield indices, rng.spawn(1)[0], self.mosaic_share

    def _build(self, plan: tuple[list[int], np.random.Generator, float]) -> Batch:
        indices, rng, mosaic_share = plan
        examples = [self.augmenter.example(index, rng, rng.random() < mosaic_share) for index in indices]
        batch = collate(examples, self.least_rows, self.least_size)
        return batch.map(Tensor.pin_memory) if self.device.type == "cuda" else batch
