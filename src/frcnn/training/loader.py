"""Padded batches, prepared ahead on threads."""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from itertools import count
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from frcnn.images.sizes import padded_size
from frcnn.ops.matching import Targets
from frcnn.runtime.devices import loader_threads
from frcnn.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from frcnn.training.augment import Augmenter
from frcnn.training.transforms import Example
from frcnn.utils.arrays import Bools, Floats, Ints
from frcnn.utils.threads import map_ahead

_EPOCHS, _MOSAICS, _EXAMPLES = range(3)  # separate streams of random numbers


class Batch(NamedTuple):
    images: Tensor  # uint8 [B, H, W, 3]
    targets: Targets

    def map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        return Batch(change(self.images), Targets(*map(change, self.targets)))

    def split(self, images: int | None) -> list[Batch]:
        """Micro-batches of at most so many images. A batch without images has none."""
        size = images or max(1, len(self.images))
        return [self.map(itemgetter(slice(at, at + size))) for at in range(0, len(self.images), size)]

    def to(self, device: torch.device) -> Batch:
        return self.map(lambda part: part.to(device, non_blocking=device.type == "cuda"))


def pad_targets(images: Sequence[tuple[Floats, Ints, Bools]], row_step: int = 1) -> Targets:
    """Pads each image's boxes, labels and ignore flags to a multiple of `row_step` that holds them."""
    most = max([1, *(len(boxes) for boxes, _, _ in images)])
    shape = (len(images), -(-most // row_step) * row_step)
    boxes = np.zeros((*shape, 4), np.float32)
    labels = np.zeros(shape, np.int64)
    valid = np.zeros(shape, bool)
    ignored = np.zeros(shape, bool)
    for place, (own_boxes, own_labels, own_ignored) in enumerate(images):
        rows = (place, slice(len(own_boxes)))
        boxes[rows] = own_boxes
        labels[rows] = own_labels
        valid[rows] = ~own_ignored
        ignored[rows] = own_ignored
    return Targets(*map(torch.from_numpy, (boxes, labels, valid, ignored)))


def collate(
    examples: list[Example], padding: tuple[int, ...], row_step: int = 1, least_size: tuple[int, int] = (0, 0)
) -> Batch:
    """Pads the images with an RGB colour, at the bottom and right, to at least `least_size`."""
    width, height = padded_size([least_size, *(example.size for example in examples)])
    images = np.empty((len(examples), height, width, 3), np.uint8)
    for pixels, example in zip(images, examples, strict=True):
        own_width, own_height = example.size
        pixels[:own_height, :own_width] = np.asarray(example.image)
        pixels[own_height:] = padding
        pixels[:, own_width:] = padding
    targets = pad_targets([(own.boxes, own.labels, own.ignored) for own in examples], row_step)
    return Batch(torch.from_numpy(images), targets)


class _BatchPlan(NamedTuple):
    step: int
    examples: list[list[int]]  # each one's samples: four for a mosaic
    least_size: tuple[int, int]


class Loader:
    """An endless stream of full batches. Each follows from the seed and its step's number alone."""

    def __init__(
        self,
        augmenter: Augmenter,
        batch_size: int,
        seed: int,
        device: torch.device,
        group: ProcessGroup = SINGLE_PROCESS,
        few_shapes: bool = False,
        mosaic_share: Callable[[int], float] = lambda step: 0,
    ) -> None:
        """With `few_shapes`, batches are padded further: each shape costs a compilation or a CUDA graph."""
        self.augmenter = augmenter
        self.batch_size = batch_size
        self.seed = seed
        self.device = device
        self.group = group
        self.few_shapes = few_shapes
        self.mosaic_share = mosaic_share
        self._sizes = np.array([augmenter.size(sample.width, sample.height) for sample in augmenter.samples])
        # Wide and tall images go in separate batches, which would otherwise be padded to squares.
        wide = self._sizes[:, 0] >= self._sizes[:, 1]
        self._buckets = [np.flatnonzero(wide), np.flatnonzero(~wide)]
        if min(map(len, self._buckets)) < batch_size:
            self._buckets = [np.arange(len(wide))]
        self.steps_per_epoch = sum(-(-len(bucket) // batch_size) for bucket in self._buckets)
        self._row_step = 1
        if few_shapes:
            most_objects = max(len(sample.boxes) for sample in augmenter.samples)
            # A mosaic at a small scale shows more objects than any one image.
            self._row_step = 2 * most_objects if augmenter.makes_mosaics else most_objects
        self._epoch = lru_cache(2)(self._shuffled)

    def batches(self, first_step: int = 0) -> Generator[Batch]:
        """This process's share of each."""
        return map_ahead(self._build, map(self._plan, count(first_step)), loader_threads(self.device))

    def images_of(self, step: int) -> list[str]:
        """The files that a step showed, in any process."""
        samples = (self.augmenter.samples[index] for own in self._plan(step).examples for index in own)
        return list(dict.fromkeys(sample.cut_from or sample.image for sample in samples))

    def _shuffled(self, epoch: int) -> list[tuple[Ints, tuple[int, int]]]:
        rng = np.random.default_rng([self.seed, _EPOCHS, epoch])
        batches = []
        for bucket in self._buckets:
            least_size = padded_size(self._sizes[bucket].tolist()) if self.few_shapes else (0, 0)
            # A bucket's last batch is filled up from its first images.
            shape = (-(-len(bucket) // self.batch_size), self.batch_size)
            batches += [(indices, least_size) for indices in np.resize(rng.permutation(bucket), shape)]
        return [batches[place] for place in rng.permutation(len(batches))]

    def _plan(self, step: int) -> _BatchPlan:
        epoch, place = divmod(step, self.steps_per_epoch)
        indices, least_size = self._epoch(epoch)[place]
        rng = np.random.default_rng([self.seed, _MOSAICS, step])
        partners = rng.integers(len(self._sizes), size=(len(indices), 3)).tolist()
        share = self.mosaic_share(step) if self.augmenter.makes_mosaics else 0
        mosaics = rng.random(len(indices)) < share
        examples = [
            [index, *others] if is_mosaic else [index]
            for index, others, is_mosaic in zip(indices.tolist(), partners, mosaics, strict=True)
        ]
        return _BatchPlan(step, examples, padded_size([least_size, *self._sizes[indices].tolist()]))

    def _build(self, plan: _BatchPlan) -> Batch:
        examples = []
        for place in range(self.group.rank, len(plan.examples), self.group.world_size):
            rng = np.random.default_rng([self.seed, _EXAMPLES, plan.step, place])
            examples.append(self.augmenter.example(plan.examples[place], rng))
        batch = collate(examples, self.augmenter.padding, self._row_step, plan.least_size)
        return batch.map(Tensor.pin_memory) if self.device.type == "cuda" else batch
