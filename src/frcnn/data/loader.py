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


def pad_truth(images: Sequence[tuple[Floats, Ints, Bools]], row_step: int = 1) -> Truth:
    """Pads each image's boxes, labels and ignore flags to a multiple of `row_step` that holds them."""
    most = max(1, *(len(boxes) for boxes, _, _ in images))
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
    indices: list[int]
    least_size: tuple[int, int]
    rng: np.random.Generator
    mosaic_share: float


class Loader:
    """An endless stream of full batches. Each has its own random generator, so thread timing changes none."""

    def __init__(
        self, augmenter: Augmenter, batch_size: int, seed: int, device: torch.device, few_shapes: bool = False
    ) -> None:
        """With `few_shapes`, batches are padded further: each shape costs a compilation or a CUDA graph."""
        self.augmenter, self.batch_size, self.seed, self.device = augmenter, batch_size, seed, device
        self.mosaic_share = 0.0  # the schedule sets this as training goes
        sizes = np.array([augmenter.size(sample) for sample in augmenter.samples])
        # Wide and tall pictures go in separate batches, which would otherwise be padded to squares.
        wide = sizes[:, 0] >= sizes[:, 1]
        groups = [np.flatnonzero(members) for members in (wide, ~wide)]
        if min(map(len, groups)) < batch_size:
            groups = [np.arange(len(sizes))]
        self._groups = [(g, padded_size(sizes[g].tolist()) if few_shapes else (0, 0)) for g in groups]
        self.steps_per_epoch = sum(-(-len(group) // batch_size) for group in groups)
        # A mosaic at a small scale shows more objects than any one image.
        most_objects = max(len(sample.boxes) for sample in augmenter.samples)
        self._row_step = most_objects * (1 if augmenter.plain_size else 2) if few_shapes else 1

    def batches(self) -> Generator[Batch, None, None]:
        return map_ahead(self._build, self._orders(), loader_threads(self.device))

    def _orders(self) -> Iterator[_Order]:
        rng = np.random.default_rng(self.seed)
        while True:
            epoch = []
            for group, size in self._groups:
                # A group's last batch is filled up from its first images.
                shape = (-(-len(group) // self.batch_size), self.batch_size)
                epoch += [(indices, size) for indices in np.resize(rng.permutation(group), shape).tolist()]
            for place in rng.permutation(len(epoch)):
                indices, size = epoch[place]
                yield _Order(indices, size, rng.spawn(1)[0], self.mosaic_share)

    def _build(self, order: _Order) -> Batch:
        rng = order.rng
        examples = [self.augmenter.example(i, rng, rng.random() < order.mosaic_share) for i in order.indices]
        batch = collate(examples, self._row_step, order.least_size)
        return batch.map(Tensor.pin_memory) if self.device.type == "cuda" else batch
