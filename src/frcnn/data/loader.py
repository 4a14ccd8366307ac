"""Batches of one fixed shape, prepared ahead on threads."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from frcnn.data.augment import Augmenter, Example
from frcnn.devices import loader_threads
from frcnn.ops.matching import Truth
from frcnn.threads import map_ahead


class Batch(NamedTuple):
    images: Tensor  # uint8 [B, H, W, 3]
    truth: Truth

    def to(self, device: torch.device) -> "Batch":
        images, *truth = (
            part.to(device, non_blocking=part.is_pinned()) for part in (self.images, *self.truth)
        )
        return Batch(images, Truth(*truth))


def collate(examples: list[Example], least_rows: int = 1, pinned: bool = False) -> Batch:
    """Pads the labels to `least_rows`, doubled as often as needed: none is cut off, and shapes are few."""
    rows = least_rows
    while rows < max(len(example.labels) for example in examples):
        rows *= 2
    shape = (len(examples), rows)
    boxes, labels = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int64)
    valid, ignored = np.zeros(shape, bool), np.zeros(shape, bool)
    for place, example in enumerate(examples):
        used = place, slice(len(example.labels))
        boxes[used], labels[used] = example.boxes, example.labels
        valid[used], ignored[used] = ~example.ignored, example.ignored
    arrays = (np.stack([example.pixels for example in examples]), boxes, labels, valid, ignored)
    images, *truth = (torch.from_numpy(a).pin_memory() if pinned else torch.from_numpy(a) for a in arrays)
    return Batch(images, Truth(*truth))


class Loader:
    """An endless stream of full batches. Each has its own random generator, so thread timing changes none."""

    def __init__(self, augmenter: Augmenter, batch_size: int, seed: int, device: torch.device) -> None:
        self.augmenter, self.batch_size, self.seed, self.device = augmenter, batch_size, seed, device
        self.steps_per_epoch = -(-len(augmenter.samples) // batch_size)
        self.mosaic_share = 0.0  # the schedule sets this as training goes
        self.least_rows = 1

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
        return collate(examples, self.least_rows, pinned=self.device.type == "cuda")
