"""The user's own augmentation, from `train(transform=...)`."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from frcnn.errors import FrcnnError
from frcnn.training.transforms import Example
from frcnn.utils.arrays import Floats, Ints

# RGB pixels [H, W, 3], boxes [N, 4] and labels [N] -> the same three
UserFunction = Callable[[NDArray[np.uint8], Floats, Ints], tuple[Any, Any, Any]]

_IGNORED = -1  # the label of a box that is neither an object nor background


def require_usable(function: object, processes: int) -> None:
    if function is not None and not callable(function):
        raise FrcnnError(f"transform must be a function, not {function!r}")
    if function is not None and processes > 1:
        with suppress(pickle.PicklingError, AttributeError, TypeError):
            if b"__main__" not in pickle.dumps(function):
                return
        raise FrcnnError("on several devices, each process imports the transform, so define it in a module")


@dataclass(frozen=True)
class UserTransform:
    function: UserFunction
    classes: int

    def __call__(self, example: Example, rng: Generator) -> Example:
        labels = np.where(example.ignored, _IGNORED, example.labels)
        pixels, boxes, labels = self._checked(
            self.function(np.array(example.image), example.boxes.copy(), labels)
        )
        image = Image.fromarray(pixels)
        # A batch has one shape, so a changed size is scaled back.
        boxes = (boxes * np.tile(np.divide(example.size, image.size), 2)).clip(0, np.tile(example.size, 2))
        kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
        image = image.resize(example.size, Image.Resampling.BILINEAR)
        labels = labels[kept]
        return Example(
            image, example.size, boxes[kept].astype(np.float32), labels.clip(0), labels == _IGNORED
        )

    def _checked(self, result: Any) -> tuple[NDArray[np.uint8], Floats, Ints]:
        try:
            pixels, boxes, labels = result
            pixels = np.ascontiguousarray(pixels)
            boxes = np.array(boxes, np.float32).reshape(len(labels), 4)
            labels = np.array(labels, np.int64)
        except TypeError, ValueError:
            raise FrcnnError("transform must return the image, boxes [N, 4] and labels [N]") from None
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise FrcnnError(
                f"transform must return uint8 [height, width, 3], not {pixels.dtype} {pixels.shape}"
            )
        if ((labels < _IGNORED) | (labels >= self.classes)).any():
            raise FrcnnError(f"transform must return labels from -1 to {self.classes - 1}")
        return pixels, boxes, labels
